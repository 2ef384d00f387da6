"""X taken apart into its keys and the rest, and put together again."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._base.schema import check_width
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, frames, masks, several
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import Coords
from sklearn_normkit._inputs.integers import as_objects_if_rounded
from sklearn_normkit._inputs.labels import brief, check_position

Fill = Callable[[Hashable, np.ndarray | None], Array]
"""Scales the input with this key, and may write the result into the given array."""


class Keyed(NamedTuple):
    """A table has one other input, under None."""

    keys: Array
    inputs: dict[Hashable, Array]
    masks: dict[Hashable, Array]
    width: int
    labels: list[Hashable] | None
    rebuild: Callable[[Fill, bool, str | None], Array]
    """X with scaled inputs; given whether to drop the key, and the dtype to use."""
    coords: Coords | None = None
    """The labels of the columns of a table that is a DataArray."""


def take_apart(
    X: Array,
    by: Hashable,
    mask: Array,
    fitted_names: np.ndarray | None = None,
    fitted_width: int | None = None,
) -> Keyed:
    """``fitted_names`` stand in for those that an array lacks."""
    if (inputs := several.inputs_of(X)) is not None:
        return _of_several(X, inputs, by, mask)
    if issparse(X):
        raise TypeError(
            "Sparse data was passed for X, but a scope needs dense data. Convert it "
            "with .toarray()."
        )
    labels, given = frames.labels(X), X
    if labels is None:
        X = _table(X)
    width = Axes.of(X.shape).shape[1]
    check_width(width, fitted_width, "PerGroup")
    known = labels or ([] if fitted_names is None else fitted_names.tolist())
    coords = coordinates.along(given, [1])
    at = _place(by, known, width)
    if is_integer(by):
        own = next(iter(coords.values())) if coords else labels
        position_of = {} if own is None else {x: n for n, x in enumerate(own)}
        check_position(by, width, position_of, "by is")
    if width == 1:
        raise ValueError("X has 1 feature(s), the key, and so nothing to scale.")
    others = [column for column in range(width) if column != at]
    if masks.is_given(mask):
        mask = mask_beside(mask, given)
        if tuple(np.shape(mask))[1:] == (width,):
            mask = _without(as_array(mask, "mask"), at)
    key, rest, rebuild = (
        _of_array(X, at) if labels is None else _of_frame(X, at, others)
    )
    return Keyed(key, {None: rest}, {None: mask}, width, labels, rebuild, coords)


def _table(X: Array) -> Array:
    if isinstance(X, list | tuple) and _would_change_keys(X):
        X = np.array(X, object)
    if not (isinstance(X, np.ndarray) and X.dtype == object):
        X = as_array(X)
    if X.ndim > 2:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but only a table can hold the key as a "
            "column. Pass it as one of several inputs: MultiInput(x=X, key=keys), with "
            "by='key'."
        )
    return X


def _would_change_keys(rows: Sequence[Array]) -> bool:
    """Whether an array of these rows would turn numbers into text, or round ids."""
    if not (rows and isinstance(rows[0], list | tuple)):
        return bool(rows) and getattr(rows[0], "dtype", None) == np.dtype(object)
    try:
        table = np.asarray(rows)
    except ValueError:  # they are ragged, which reading them reports
        return False
    return table.dtype.kind in "OUSMm" or as_objects_if_rounded(rows, table) is not None


def _place(by: Hashable, labels: Sequence[Hashable], width: int) -> int:
    if isinstance(by, int | np.integer):
        if -width <= by < width:
            return int(by) % width
    elif by in labels:
        return labels.index(by)
    has = f"the columns {brief(labels)}" if labels else f"{width} unnamed columns"
    raise ValueError(f"The key column by={by!r} is missing from X, which has {has}.")


def _without(table: Array, at: int) -> Array:
    """A view, if the column is the first or the last."""
    left, right = table[:, :at], table[:, at + 1 :]
    if 0 in (left.shape[1], right.shape[1]):
        return right if at == 0 else left
    return _joined([left, right])


def _joined(parts: list[Array]) -> Array:
    if any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return np.ma.concatenate(parts, axis=1)
    return devices.namespace(parts[0]).concat(parts, axis=1)


def _of_array(X: Array, at: int) -> tuple[Array, Array, Callable[..., Array]]:
    xp, key = devices.namespace(X), X[:, at : at + 1]

    def rebuild(fill: Fill, drop: bool, dtype: str | None) -> Array:
        if drop:
            return fill(None, None)
        if type(X) is np.ndarray and X.dtype != object and at in (0, X.shape[1] - 1):
            floats = X.dtype if X.dtype.kind == "f" else np.float64
            out = np.empty_like(X, dtype or floats)
            out[:, at : at + 1] = _held(key, out.dtype)
            fill(None, _without(out, at))
            return out
        scaled = fill(None, None)
        kept = key if xp is np and X.dtype == object else _held(key, scaled.dtype)
        return _joined(
            [scaled[:, :at], kept, scaled[:, at:]]
            if at < X.shape[1] - 1
            else [scaled, kept]
        )

    return key, _without(X, at), rebuild


@np.errstate(all="ignore")
def _held(key: Array, dtype: object) -> Array:
    xp = devices.namespace(key)
    kept = xp.astype(key, dtype)
    if xp.any((xp.astype(kept, key.dtype) != key) & (key == key)):
        raise ValueError(
            f"The result's dtype, {devices.dtype_name(dtype)}, cannot hold every key "
            "exactly. Use a wider dtype or drop=True, or pass a data frame."
        )
    return kept


def _of_frame(
    X: Array, at: int, others: list[int]
) -> tuple[Array, Array, Callable[..., Array]]:
    if frames.is_pandas(X):
        ends = slice(1, None) if at == 0 else slice(at) if at == len(others) else others
        key, rest = X.iloc[:, at], X.iloc[:, ends]
    else:
        table = frames.wrapped(X)
        name = table.columns[at]
        key, rest = table[name].to_native(), table.drop(name).to_native()

    def rebuild(fill: Fill, drop: bool, dtype: str | None) -> Array:
        scaled = frames.frame_like(fill(None, None), rest)
        if drop:
            return scaled
        if frames.is_pandas(X):
            scaled.insert(at, X.columns[at], key.array)
            return scaled
        whole = frames.wrapped(scaled).with_columns(table[name])
        return whole.select(table.columns).to_native()

    return key, rest, rebuild


def _of_several(
    X: Array, inputs: dict[Hashable, Array], by: Hashable, mask: Array
) -> Keyed:
    several.count_samples(inputs)
    if isinstance(by, int) and by < 0 and by + len(inputs) in inputs:
        by += len(inputs)
    if by not in inputs:
        raise ValueError(
            f"The key input by={by!r} is missing from X, which has {list(inputs)}."
        )
    rest = {name: value for name, value in inputs.items() if name != by}
    if not rest:
        raise ValueError("X has one input, the key, and so nothing to scale.")
    given = several.inputs_of(mask, "mask") if masks.is_given(mask) else None
    if given is not None and not given.keys() <= inputs.keys():
        raise ValueError(
            f"mask has the inputs {list(given)}, but X has {list(inputs)}."
        )

    def rebuild(fill: Fill, drop: bool, dtype: str | None) -> Array:
        scaled = {name: fill(name, None) for name in rest}
        if not drop:
            return several.rebuilt(X, inputs | scaled)
        if isinstance(by, int) and several.kind_of(X) != "dict":
            scaled = dict(enumerate(scaled.values()))
        return several.build(several.kind_of(X), scaled)

    each = {name: mask if given is None else given.get(name) for name in rest}
    return Keyed(inputs[by], rest, each, len(inputs), None, rebuild)
