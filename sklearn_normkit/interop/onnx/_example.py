"""Reads the example X of ``to_onnx``, from which a graph gets its inputs."""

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
    pack_inputs,
)

# No input may have the name of an output, or of a value inside the graph.
_OUTPUT_NAMES = ("variable", "label", "probabilities", "scores", "index", "distance")
_RESERVED_PREFIXES = (PREFIX, "variable_")

# A column of neither numbers nor text gets this dtype, which no node may read.
_UNSUPPORTED_DTYPE = np.dtype("V1")


class Example(NamedTuple):
    """The example X twice over: as the model takes it, and as the graph does."""

    X: Array
    """The data in the form that the model gets."""
    feeds: dict[str, Array]
    """For each input of the graph, by its name, a NumPy array or a sparse matrix."""
    by_column: bool = False
    """Whether each feed is one column of a table that holds text."""
    input_keys: list[Hashable] | None = None
    """If X is several inputs, the name or position that each feed has in it."""

    def start_graph(self) -> tuple[Graph, Data]:
        """Return a new graph with an input for each of the ``feeds``, and its inputs.

        The inputs are laid out as the example X is: a dict of several inputs, a list of
        columns, or one tensor. Their axes get names in place of lengths, so that they
        take any length unless a step fixes it.
        """
        inputs = []
        example_lengths: dict[str, int] = {}
        for name, values in self.feeds.items():
            # Several inputs share the axis of the samples, but no other.
            prefix = "" if self.input_keys is None else f"{name}_"
            axis_names = ["samples"]
            axis_names += [f"{prefix}axis_{axis}" for axis in range(1, values.ndim)]
            example_lengths.update(zip(axis_names, values.shape, strict=True))
            shape = ("samples", 1) if self.by_column else tuple(axis_names)
            inputs.append(Tensor(name, values.dtype, shape))

        graph = Graph(inputs, example_lengths)
        if self.input_keys is not None:
            container = multi_input.collection_kind(self.X)
            keys_and_inputs = zip(self.input_keys, inputs, strict=True)
            return graph, pack_inputs(container, dict(keys_and_inputs))
        if self.by_column:
            return graph, inputs
        return graph, inputs[0]


def read_example(model: BaseEstimator, X: Array) -> Example:
    """Return X together with the arrays that the model's graph would be fed for it.

    Raise if X is masked, has no samples, or has other column names than the fit had.
    """
    inputs = multi_input.unpack_inputs(X)
    example = _read_one_input(X) if inputs is None else _read_several_inputs(X, inputs)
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
        fitted_names = getattr(model, "feature_names_in_", None)
        column_names = names.feature_names(frames.unique_column_labels(X))
        names.check_same_names(fitted_names, column_names)
    return example


def _read_several_inputs(X: Array, inputs: dict[Hashable, Array]) -> Example:
    """Return an example with one feed for each of the ``inputs`` that X holds.

    A named input keeps its name. Numbered ones are called "X_0", "X_1" and so on.
    """
    for key, values in inputs.items():
        if frames.is_frame(values) and any(
            column.dtype == TEXT for column in split_into_columns(values)
        ):
            raise cannot_export(
                f"the input {key!r}",
                "it is a frame with text, but each of several inputs becomes one "
                "tensor. Pass each column of text as an input of its own.",
            )
    labels = [key if isinstance(key, str) else f"X_{key}" for key in inputs]
    arrays = [as_host_array(values) for values in inputs.values()]
    feeds = dict(zip(_escape_reserved_names(labels), arrays, strict=True))
    return Example(X, feeds, input_keys=list(inputs))


def _read_one_input(X: Array) -> Example:
    """Return X, one array or frame, with the arrays to feed its graph by input name.

    Numbers are one input called "X". Other data gets an input for each column.
    """
    if issparse(X):
        return Example(X, {"X": X.tocsr()})
    try:
        # This raises for data that is not all numbers.
        array = as_array(X)
    except (TypeError, ValueError):
        if not frames.is_frame(X) and not _holds_text(X):
            raise
    else:
        Axes.from_shape(array.shape)  # This raises for one axis, or for no channels.
        array = as_host_array(array)
        # The model may need a frame's column names, so it gets the frame itself.
        model_input = X if frames.is_frame(X) else array
        return Example(model_input, {"X": array})
    return _read_non_numeric_input(X)


def _read_non_numeric_input(X: Array) -> Example:
    """Return the example for data that is not all numbers, with a feed for each column.

    Text with one axis, such as the documents for a vectorizer, is the one feed "X".
    """
    columns = split_into_columns(X)
    if not frames.is_frame(X) and np.ndim(X) == 1:
        documents = columns[0][:, 0]
        return Example(X, {"X": documents})
    column_names = names.feature_names(frames.unique_column_labels(X))
    if column_names is None:
        labels = [f"x{index}" for index in range(len(columns))]
    else:
        labels = list(column_names)
    feeds = dict(zip(_escape_reserved_names(labels), columns, strict=True))
    return Example(X, feeds, by_column=True)


def as_host_array(values: Array) -> np.ndarray:
    """Return values as a NumPy array that onnxruntime can read.

    Numbers get the native byte order. If any entry is text, all become ``str``.
    """
    if _holds_text(values):
        objects = np.asarray(values, object)
        strings = np.array([str(value) for value in objects.flat], TEXT)
        return strings.reshape(objects.shape)
    array = as_array(values)
    # The mask is kept, so that read_example can see it and raise.
    if isinstance(array, np.ma.MaskedArray):
        return array
    on_host = to_host(array)
    return on_host.astype(on_host.dtype.newbyteorder("="), copy=False)


def split_into_columns(X: Array) -> list[np.ndarray]:
    """Return each column of a frame or table as an array of shape (samples, 1).

    Each has a dtype of its own, so that text and numbers can stand side by side.
    """
    columns = []
    if frames.is_frame(X):
        for series in frames.to_narwhals(X).iter_columns():
            is_null = series.is_null().to_numpy()
            columns.append(_convert_column(series.to_numpy(), is_null))
    else:
        table = np.asarray(X, object).reshape(len(X), -1)
        is_null = np.zeros(len(X), bool)
        for values in table.T:
            columns.append(_convert_column(values, is_null))
    return [column[:, np.newaxis] for column in columns]


def _convert_column(values: np.ndarray, is_null: np.ndarray) -> np.ndarray:
    """Return a column of objects as text or as numbers. Other dtypes are unchanged.

    ``is_null`` flags the missing entries, which become NaN among numbers. Objects that
    are neither text nor numbers give a placeholder of a dtype that no graph takes.
    """
    if values.dtype.kind not in "OU":
        return values
    if _holds_text(values) or is_null.all():
        # onnxruntime also reads an object through str, so that None is "None".
        return np.array([str(value) for value in values], TEXT)
    # From a list, NumPy infers the dtype that the objects have in common.
    inferred = np.array(np.where(is_null, np.nan, values).tolist())
    if inferred.dtype == object:
        return np.zeros(len(values), _UNSUPPORTED_DTYPE)
    return inferred


def _holds_text(X: Array) -> bool:
    """Return whether X is a list, array or series of at most two axes with a string."""
    if not (isinstance(X, list | np.ndarray) or frames.is_series(X)):
        return False
    values = np.asarray(X, object)
    return values.ndim <= 2 and any(isinstance(value, str) for value in values.flat)


def _escape_reserved_names(labels: list[str]) -> list[str]:
    """Return the labels of columns or inputs as names for the inputs of a graph.

    A label that is empty, or that the graph needs for a value of its own, gets as many
    underscores in front as make it differ from all the others.
    """
    used_names = set(labels)
    input_names = []
    for label in labels:
        name = label
        if not label or label in _OUTPUT_NAMES or label.startswith(_RESERVED_PREFIXES):
            while name in used_names:
                name = f"_{name}"
            used_names.add(name)
        input_names.append(name)
    return input_names
