"""``SimpleImputer`` as ONNX nodes.

ONNX's own imputer takes only float32. That rounds every value, and a tree further on
then finds many of them on the other side of a threshold.
"""

import numpy as np

from sklearn_normkit._plain_form import steps
from sklearn_normkit.interop.onnx._graph import TEXT, Graph, Tensor, Value, has_text
from sklearn_normkit.interop.onnx._traced import Traced, trace


def impute(graph: Graph, step: steps.Impute, x: Value) -> Value:
    """Return x with its missing entries filled, and then the indicator columns."""
    if has_text(x):
        parts = graph.as_columns(x)
        fills_by_part = [step.fills[[column]] for column in range(len(parts))]
    else:
        parts = [graph.as_tensor(x)]
        fills_by_part = [step.fills]
    filled_parts = []
    missing_parts = []
    for part, fills in zip(parts, fills_by_part, strict=True):
        fill = _fill_text if part.dtype == TEXT else _fill_numbers
        filled, is_missing = fill(graph, step, part, fills)
        filled_parts.append(filled)
        missing_parts.append(Tensor(is_missing, np.dtype(bool), part.shape))

    result = graph.join(filled_parts)
    if len(step.kept_columns) < len(step.fills):
        result = graph.take(result, step.kept_columns)
    if step.indicator_columns:
        indicators = graph.take(graph.join(missing_parts), step.indicator_columns)
        result = graph.join([result, indicators])
    return result


def _fill_text(
    graph: Graph, step: steps.Impute, x: Tensor, fills: np.ndarray
) -> tuple[Tensor, str]:
    """Return the text x with ``fills`` in place of the imputer's missing value.

    The second result names the graph's boolean tensor that is True at those entries.
    """
    # Opset 18 cannot compare text, but it can look text up.
    matches = graph.op(
        "LabelEncoder",
        x.name,
        domain="ai.onnx.ml",
        keys_strings=[str(step.missing_value)],
        values_int64s=[1],
        default_int64=0,
    )
    # Traced overloads ==, so this adds an Equal node to the graph.
    is_missing = (Traced(graph, matches, np.int64) == 1).name
    filled = graph.op("Where", is_missing, fills.astype(str).astype(TEXT), x.name)
    return x._replace(name=filled), is_missing


def _fill_numbers(
    graph: Graph, step: steps.Impute, x: Tensor, fills: np.ndarray
) -> tuple[Tensor, str]:
    """Return the numbers x with ``fills`` in place of the imputer's missing value.

    The second result names the graph's boolean tensor that is True at those entries.
    """
    # NumPy operations on this float64 value add nodes to the graph.
    values = trace(graph, x)
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    # numeric_marker is the number that means "missing", or None if NaN does.
    if step.numeric_marker is None:
        is_missing = np.isnan(values).name
    else:
        # As in NumPy, a Python number is rounded to the data's dtype to compare it.
        marker_dtype = dtype if step.rounds_marker else np.float64
        is_missing = (values == np.array(step.numeric_marker, marker_dtype)).name
    filled = graph.op("Where", is_missing, fills.astype(np.float64), values.name)
    return graph.cast(Tensor(filled, np.dtype(np.float64), x.shape), dtype), is_missing
