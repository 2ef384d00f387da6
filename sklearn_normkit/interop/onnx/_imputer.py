"""``SimpleImputer`` as ONNX nodes.

ONNX's own imputer takes only float32. That rounds every value, and a tree further on
then finds many of them on the other side of a threshold.
"""

import numpy as np
from sklearn.impute import SimpleImputer

from sklearn_normkit.interop.onnx._graph import TEXT, Graph, Tensor, Value, has_text
from sklearn_normkit.interop.onnx._scaler import wide
from sklearn_normkit.interop.onnx._traced import Operand, Traced


def impute(graph: Graph, imputer: SimpleImputer, x: Value) -> Value:
    """``imputer.transform(x)``."""
    fills, marker = imputer.statistics_, imputer.missing_values
    if has_text(x):
        pairs = enumerate(graph.columns(x))
        done = [_filled(graph, part, marker, fills[[at]]) for at, part in pairs]
    else:
        done = [_filled(graph, graph.tensor(x), marker, fills)]
    y, missing = (graph.beside(parts) for parts in zip(*done, strict=True))
    # A column that was empty in the fit has NaN as its statistic, and is left out.
    if not (known := fills == fills).all():
        y = graph.take(y, np.flatnonzero(known).tolist())
    if imputer.add_indicator and (marked := imputer.indicator_.features_.tolist()):
        y = graph.beside([y, graph.take(missing, marked)])
    return y


def _filled(
    graph: Graph, x: Tensor, marker: object, fills: np.ndarray
) -> tuple[Tensor, Tensor]:
    """The values, and where they were missing."""
    missing: Operand
    if x.dtype == TEXT:
        hit = graph.op(
            "LabelEncoder",
            x.name,
            domain="ai.onnx.ml",
            keys_strings=[str(marker)],
            values_int64s=[1],
            default_int64=0,
        )
        missing = Traced(graph, hit, np.int64) == 1
        y = graph.op("Where", missing.name, fills.astype(str).astype(TEXT), x.name)
        result = x._replace(name=y)
    else:
        values = wide(graph, x)
        is_number = isinstance(marker, int | float | np.number) and marker == marker
        if is_number and x.dtype.kind == "f":
            marker = np.array(marker, x.dtype)
        missing = values == marker if is_number else np.isnan(values)
        y = graph.op("Where", missing.name, fills.astype(np.float64), values.name)
        dtype = x.dtype if x.dtype.kind == "f" else np.float64
        result = graph.cast(Tensor(y, np.dtype(np.float64), x.shape), dtype)
    return result, Tensor(missing.name, np.dtype(bool), x.shape)
