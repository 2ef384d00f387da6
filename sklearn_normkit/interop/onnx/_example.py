"""The example X: as the model takes it, and as the inputs of a graph."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array, to_host
from sklearn_normkit._inputs import frames, multi_input, names
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.interop.onnx._graph import (
    PREFIX,
    TEXT,
    Data,
    Graph,
    Tensor,
    cannot_export,
)

_OUTPUTS = ("variable", "label", "probabilities", "scores", "index", "distance")


class Example(NamedTuple):
    X: Array
    """In the form that the model gets."""
    feeds: dict[str, Array]
    """For each input of the graph, a NumPy array or a sparse matrix."""
    by_column: bool = False
    """Whether each feed is one column of a table that holds text."""
    input_keys: list[Hashable] | None = None
    """If X is several inputs, the name or position that each feed has in it."""

    def start_graph(self) -> tuple[Graph, Data]:
        """Return an empty graph, and what its first step gets."""
        inputs = []
        lengths: dict[str, int] = {}
        for name, values in self.feeds.items():
            prefix = "" if self.input_keys is None else f"{name}_"
            axes = ["samples"] + [f"{prefix}axis_{n}" for n in range(1, values.ndim)]
            lengths.update(zip(axes, values.shape, strict=True))
            shape = ("samples", 1) if self.by_column else tuple(axes)
            inputs.append(Tensor(name, values.dtype, shape))
        graph = Graph(inputs, lengths)
        if self.input_keys is not None:
            return graph, dict(zip(self.input_keys, inputs, strict=True))
        return graph, inputs if self.by_column else inputs[0]


def read_example(model: BaseEstimator, X: Array) -> Example:
    """Return the example, once it is known that a graph can take its like."""
    inputs = multi_input.unpack_inputs(X)
    example = _read(X) if inputs is None else _read_several(X, inputs)
    for values in example.feeds.values():
        if isinstance(values, np.ma.MaskedArray):
            raise cannot_export(
                type(model).__name__,
                "a tensor has no mask. Mark the absent values of X with NaN.",
            )
        if values.shape[0] == 0:
            raise ValueError("X has no samples, but to_onnx needs one as an example.")
    if inputs is None:
        # A ColumnTransformer finds its columns by name, but the graph by position.
        fitted = getattr(model, "feature_names_in_", None)
        names.check_same_names(
            fitted, names.feature_names(frames.unique_column_labels(X))
        )
    return example


def _read_several(X: Array, inputs: dict[Hashable, Array]) -> Example:
    """Return the example with one feed for each input, named as it is or "X_0" on."""
    labels = [key if isinstance(key, str) else f"X_{key}" for key in inputs]
    arrays = [as_host_array(values) for values in inputs.values()]
    feeds = dict(zip(_input_names(labels), arrays, strict=True))
    return Example(X, feeds, input_keys=list(inputs))


def as_host_array(values: Array) -> np.ndarray:
    """Return numbers in native byte order, or text as onnxruntime reads it."""
    if _holds_text(values):
        objects = np.asarray(values, object)
        return np.array([str(value) for value in objects.flat], TEXT).reshape(
            objects.shape
        )
    array = as_array(values)
    if isinstance(array, np.ma.MaskedArray):
        return array
    on_host = to_host(array)
    return on_host.astype(on_host.dtype.newbyteorder("="), copy=False)


def _read(X: Array) -> Example:
    if issparse(X):
        return Example(X, {"X": X.tocsr()}, False)
    try:
        array = as_array(X)
    except (TypeError, ValueError):
        if not frames.is_frame(X) and not _holds_text(X):
            raise
    else:
        Axes.from_shape(array.shape)
        array = as_host_array(array)
        return Example(X if frames.is_frame(X) else array, {"X": array}, False)
    columns = columns_of(X)
    if not frames.is_frame(X) and np.ndim(X) == 1:  # documents
        return Example(X, {"X": columns[0][:, 0]}, False)
    labels = names.feature_names(frames.unique_column_labels(X))
    given = [f"x{at}" for at in range(len(columns))] if labels is None else list(labels)
    return Example(X, dict(zip(_input_names(given), columns, strict=True)), True)


def columns_of(X: Array) -> list[np.ndarray]:
    """Each in the shape (samples, 1). Text is spelled as onnxruntime reads objects."""
    if frames.is_frame(X):
        parts = [
            (column.to_numpy(), column.is_null().to_numpy())
            for column in frames.to_narwhals(X).iter_columns()
        ]
    else:
        table = np.asarray(X, object).reshape(len(X), -1)
        parts = [(column, np.zeros(len(X), bool)) for column in table.T]
    return [_typed(*part)[:, None] for part in parts]


def _typed(values: np.ndarray, null: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "OU":
        return values
    if _holds_text(values) or null.all():
        return np.array(list(map(str, values)), TEXT)
    found = np.array(np.where(null, np.nan, values).tolist())
    return np.zeros(len(values), "V1") if found.dtype == object else found


def _holds_text(X: Array) -> bool:
    if not (isinstance(X, list | np.ndarray) or frames.is_series(X)):
        return False
    values = np.asarray(X, object)
    return values.ndim <= 2 and any(isinstance(value, str) for value in values.flat)


def _input_names(labels: list[str]) -> list[str]:
    """The columns' own, with underscores in front of any that the graph needs."""
    taken, result = set(labels), []
    for name in labels:
        if name in ("", *_OUTPUTS) or name.startswith((PREFIX, "variable_")):
            while name in taken:
                name = f"_{name}"
            taken.add(name)
        result.append(name)
    return result
