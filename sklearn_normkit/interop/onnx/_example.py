"""The example X: as the model takes it, and as the inputs of a graph."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array, to_host
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.interop.onnx._graph import (
    PREFIX,
    TEXT,
    Graph,
    Tensor,
    Value,
    cannot_export,
)

_OUTPUTS = ("variable", "label", "probabilities", "scores", "index", "distance")


class Example(NamedTuple):
    X: Array
    feeds: dict[str, Array]
    """For each input of the graph, a NumPy array or a sparse matrix."""
    by_column: bool

    def start(self) -> tuple[Graph, Value]:
        """An empty graph, and what its first step gets."""
        shape = next(iter(self.feeds.values())).shape
        axes = ("samples", *(f"axis_{at}" for at in range(1, len(shape))))
        inputs = [
            Tensor(name, values.dtype, ("samples", 1) if self.by_column else axes)
            for name, values in self.feeds.items()
        ]
        graph = Graph(inputs, dict(zip(axes, shape, strict=True)))
        return graph, inputs if self.by_column else inputs[0]


def read(model: BaseEstimator, X: Array) -> Example:
    if several.kind_of(X):
        raise cannot_export(model, "X holds several inputs, and the graph has one.")
    example = _read(X)
    first = next(iter(example.feeds.values()))
    if isinstance(first, np.ma.MaskedArray):
        raise cannot_export(
            model, "a tensor has no mask. Mark the absent values of X with NaN."
        )
    if first.shape[0] == 0:
        raise ValueError("X has no samples, but to_onnx needs one as an example.")
    # A ColumnTransformer finds its columns by name, but the graph by position.
    fitted = getattr(model, "feature_names_in_", None)
    names.check_same(fitted, names.feature_names(frames.labels(X)))
    return example


def _read(X: Array) -> Example:
    if issparse(X):
        return Example(X, {"X": X.tocsr()}, False)
    try:
        array = as_array(X)
    except (TypeError, ValueError):
        if not frames.is_frame(X) and not _holds_text(X):
            raise
    else:
        Axes.of(array.shape)
        if not isinstance(array, np.ma.MaskedArray):
            array = to_host(array)
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return Example(X if frames.is_frame(X) else array, {"X": array}, False)
    columns = columns_of(X)
    if not frames.is_frame(X) and np.ndim(X) == 1:  # documents
        return Example(X, {"X": columns[0][:, 0]}, False)
    labels = names.feature_names(frames.labels(X))
    given = [f"x{at}" for at in range(len(columns))] if labels is None else list(labels)
    return Example(X, dict(zip(_input_names(given), columns, strict=True)), True)


def columns_of(X: Array) -> list[np.ndarray]:
    """Each in the shape (samples, 1). Text is spelled as onnxruntime reads objects."""
    if frames.is_frame(X):
        parts = [
            (column.to_numpy(), column.is_null().to_numpy())
            for column in frames.wrapped(X).iter_columns()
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
