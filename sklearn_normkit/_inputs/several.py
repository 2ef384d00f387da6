"""Several arrays that describe the same samples."""

import copy
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._inputs import frames, names
from sklearn_normkit._inputs.alignment import check_same_samples
from sklearn_normkit._saving import Versioned
from sklearn_normkit._sklearn import safe_indexing

Key = Any
"""The name or the position of an input, which may be anything hashable."""
Inputs = dict[Key, Array]


class MultiInput(Versioned):
    """Several arrays with the same samples, which cross-validation can split.

    scikit-learn splits a dict or a tuple by input, not by sample. On a MultiInput,
    ``len`` and indexing mean samples.

    Parameters
    ----------
    *arrays : array-like or data frame
        Inputs known by position.
    **named : array-like or data frame
        Inputs known by name. Give either these or ``arrays``. In a MultiInput of
        masks, None stands for an input that has none.

    Attributes
    ----------
    inputs : dict
        Each input, under its name or its position.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import MultiInput
    >>> X = MultiInput(seq=np.zeros((10, 3, 7)), static=np.ones((10, 2)))
    >>> len(X), X[:4].inputs["seq"].shape
    (10, (4, 3, 7))
    """

    def __init__(self, /, *arrays: Array, **named: Array) -> None:
        if bool(arrays) == bool(named):
            raise TypeError(
                "MultiInput takes one or more inputs, either all by position or all "
                "by name."
            )
        self.inputs: Inputs = dict(enumerate(arrays)) if arrays else named
        count_samples(self.inputs)

    @property
    def shape(self) -> tuple[int]:
        """``(samples,)``, which is how scikit-learn counts them."""
        return (len(self),)

    def to_dict(self) -> Inputs:
        """The inputs as a new dict, such as skorch takes."""
        return dict(self.inputs)

    def __len__(self) -> int:
        lazy = [value for value in self.inputs.values() if devices.is_dask(value)]
        # Dask computes an unknown length, or says how to.
        return count_samples(self.inputs) or (len(lazy[0]) if lazy else 0)

    def __getitem__(self, rows: Array) -> "MultiInput":
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is Ellipsis:
            rows = rows[0]
        if isinstance(rows, str | tuple):
            raise TypeError(
                f"Indexing a MultiInput picks samples, but got {rows!r}. For one "
                "input, use .inputs[key]."
            )
        if not isinstance(rows, slice):
            rows = _row_numbers(rows, len(self))
        picked = {key: take_rows(value, rows) for key, value in self.inputs.items()}
        return _holding(picked)

    def __iter__(self) -> Iterator["MultiInput"]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Array = None, copy: Array = None) -> NoReturn:
        raise TypeError(
            "A MultiInput holds several arrays and is not one. Join them with "
            "Flatten, or take one with .inputs[key]."
        )

    def __repr__(self) -> str:
        parts = [
            (f"{key}=" if isinstance(key, str) else "") + _described(value)
            for key, value in self.inputs.items()
        ]
        return f"MultiInput({', '.join(parts)})"


def _described(value: Array) -> str:
    if value is None or value is True:
        return repr(value)
    shape = tuple(value.shape) if hasattr(value, "shape") else (len(value),)
    return f"<{type(value).__name__} {shape}>"


@entry_point
def take_rows(array: Array, rows: slice | np.ndarray) -> Array:
    """Some samples of an array, a frame or a list."""
    if array is None or array is True:  # in a MultiInput of masks
        return array
    if isinstance(array, np.ndarray | MultiInput):
        return array[rows]
    if issparse(array):
        return array.tocsr()[rows]
    if not devices.is_foreign(array):
        return safe_indexing(array, rows)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(array.shape[0])
        if step > 0 and start < stop:  # all that every library can slice
            return array[start:stop:step, ...]
        rows = np.arange(start, stop, step)
    if array.shape[0] < 2**31:  # some devices have no wider integers
        rows = rows.astype(np.int32)
    return devices.namespace(array).take(array, devices.move(rows, array), axis=0)


def _row_numbers(index: Array, samples: int) -> np.ndarray:
    """An index as numbers from 0. Some libraries would clip one that is too large."""
    rows = np.atleast_1d(devices.to_host(index))
    if rows.dtype == bool and rows.shape == (samples,):
        return np.flatnonzero(rows)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise IndexError(
            "Index a MultiInput with a slice, integers, or one boolean for each of its "
            f"{samples} samples; got {rows.dtype} values of shape {rows.shape}."
        )
    rows = rows.astype(np.intp)
    if (outside := rows[(rows < -samples) | (rows >= samples)]).size:
        raise IndexError(f"Sample {outside[0]} is out of range for {samples} samples.")
    return np.where(rows < 0, rows + samples, rows)


def inputs_of(X: Array, name: str = "X") -> Inputs | None:
    """The inputs in X by key or position; None if X is a single array or frame."""
    match kind_of(X):
        case "MultiInput":
            return cast(Inputs, X.inputs)
        case "tuple":
            return dict(enumerate(X))
        case "dict":
            return dict(X)
        case "structured":
            return {field: X[field] for field in X.dtype.names}
    if isinstance(X, list) and any(getattr(item, "ndim", 0) >= 2 for item in X):
        raise ValueError(
            f"{name} is a list of arrays, which is ambiguous. Pass a tuple if they "
            f"are several inputs, np.stack({name}) if they are samples, or the result "
            "of PadSequences if they are sequences of unequal length."
        )
    return None


def is_dataset(X: object) -> bool:
    """Whether X is xarray's, whose variables line up by name and not by first axis."""
    return frames.is_a(X, "xarray", "Dataset")


def kind_of(X: Array) -> str | None:
    """The name of X's kind of container, for ``build``; None for a single array."""
    if isinstance(X, MultiInput):
        return "MultiInput"
    if isinstance(X, tuple):
        return "tuple"
    if isinstance(X, Mapping) and not issparse(X):  # SciPy's DOK matrix is a dict
        return "dict"
    return "structured" if isinstance(X, np.ndarray) and X.dtype.names else None


def build(kind: str | None, inputs: Inputs) -> Array:
    """``inputs`` in a container of this kind."""
    if kind == "MultiInput":
        return _holding(inputs)
    if kind == "tuple":
        return tuple(inputs.values())
    if kind == "dict":
        return inputs
    fields = [(key, value.dtype, value.shape[1:]) for key, value in inputs.items()]
    masked = any(isinstance(value, np.ma.MaskedArray) for value in inputs.values())
    records: Array = (np.ma.zeros if masked else np.zeros)(
        count_samples(inputs), fields
    )
    for key, value in inputs.items():
        records[key] = value
    return records


def _holding(inputs: Inputs) -> MultiInput:
    """Without the constructor, which takes no keys but names and positions."""
    result = MultiInput.__new__(MultiInput)
    result.inputs = inputs
    return result


def rebuilt(X: Array, inputs: Inputs) -> Array:
    """New values for all of X's inputs, in a container of X's own type."""
    if isinstance(X, dict):
        result = copy.copy(X)
        result.update(inputs)
        return result
    if is_dataset(X) and all(
        frames.is_a(v, "xarray", "DataArray") for v in inputs.values()
    ):
        return X.assign(inputs)
    if hasattr(type(X), "_make"):  # a named tuple
        return X._make(inputs.values())
    result = build(kind_of(X), inputs)
    return result.view(np.recarray) if isinstance(X, np.recarray) else result


def common_dtype(arrays: Sequence[Array]) -> Array:
    """The dtype in which arrays of one library can be joined."""
    xp = devices.namespace(arrays[0])
    dtypes = {array.dtype for array in arrays}
    if xp is np:
        return np.result_type(*dtypes)
    # The array API promotes neither integers to floats, nor booleans to anything.
    numbers = [dtype for dtype in dtypes if dtype != xp.bool] or list(dtypes)
    if len({"float" in devices.dtype_name(dtype) for dtype in numbers}) > 1:
        return devices.widest_float(arrays[0])
    return xp.result_type(*numbers)


def check_keys(
    found: Collection[Key],
    fitted: Collection[Key],
    name: str = "X",
    framed: bool = False,
) -> None:
    """Raise unless the inputs are those of the fit. None stands for a lone array; or,
    if ``framed``, for a data frame."""
    if set(found) != set(fitted):
        now, then = f"the inputs {list(found)}", f"the inputs {list(fitted)}"
        if None in found:
            now = "a data frame" if framed else "a single array"
        if None in fitted:
            then = "a data frame" if framed else "a single array or frame"
        advice = " If those are its columns, make a data frame of them."
        raise ValueError(
            f"{name} is {now}, but the fit was on {then}."
            + (advice if framed and None in fitted else "")
        )


def columns_of(inputs: Inputs) -> dict[Key, list[Hashable] | None]:
    """Each frame's column labels, if they are all strings or all integers."""
    found: dict[Key, list[Hashable] | None] = dict.fromkeys(inputs)
    for key, value in inputs.items():
        labels = frames.labels(value)
        if (strings := names.feature_names(labels)) is not None:
            found[key] = strings.tolist()
        elif labels and all(type(label) is int for label in labels):
            found[key] = labels
    return found


def samples_in(X: Array) -> int:
    """The number of samples in an array, a list of sequences or several inputs."""
    if is_dataset(X):
        return next((len(value) for value in X.values() if value.ndim), 0)
    if kind_of(X):
        return count_samples(inputs_of(X) or {})
    sized = hasattr(X, "shape") or hasattr(X, "__len__")
    return count_samples({"X": X if sized else np.asarray(X)})


def count_samples(inputs: Inputs) -> int:
    """The number of samples, on which all the inputs must agree."""
    if not inputs:
        raise ValueError("There are no inputs. Pass at least one array.")
    counts = {}
    for key, value in inputs.items():
        if value is None or value is True:  # in a MultiInput of masks
            continue
        if kind_of(value) == "dict":
            raise TypeError(
                f"Input {key!r} is a dict, but must be an array with one entry per "
                "sample. To hold a dict's arrays, write MultiInput(**arrays)."
            )
        shape = getattr(value, "shape", None)
        if shape is None and hasattr(value, "__len__") and not isinstance(value, str):
            shape = (len(value),)
        if not shape:
            raise TypeError(
                f"Input {key!r} must be an array with one entry per sample, got "
                f"{value!r}."
            )
        if isinstance(shape[0], int):  # Dask may not know it yet
            counts[key] = shape[0]
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"The inputs must have the same number of samples, but have {counts}."
        )
    check_same_samples(inputs)
    return next(iter(counts.values()), 0)
