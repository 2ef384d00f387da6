"""One splitter for each kind of container: it cuts X into parts, and joins results.

A part is addressed by ``where``: a list of channel positions, or an input's key.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.names import brief
from sklearn_normkit.compose.hybrid._selectors import Selection

Results = Sequence[tuple[Any, Any]]
"""Pairs of ``where`` and what replaces that part."""

# Entries in a block of rows that is gathered from scattered channels to be fitted.
GATHERED = 1 << 19
# Rows from which a frame's scattered columns are viewed one by one, not copied.
TALL = 1 << 17
_ALL = slice(None)


def split(X: Any, mask: Any, channel_axis: int, keep_frames: bool = True) -> "Splitter":
    inputs = several.inputs_of(X)
    if inputs is not None:
        return InputSplitter(X, inputs, mask)
    masks.check_column_order(mask, X)
    if keep_frames and frames.is_frame(X):
        kind = PandasSplitter if frames.is_pandas(X) else NarwhalsSplitter
        return kind(X, mask, channel_axis)
    return ArraySplitter(X, mask, channel_axis)


class Splitter:
    X: Any
    samples: int
    selection: Selection
    labels: list[Any] | None = None
    """The column labels, if X came as a frame."""
    keys: list[Any] | None = None
    """The keys, if X is several inputs."""
    like: Any = None
    """An array in X's library and on its device."""

    def parts(self, positions: list[int]) -> list[Any]:
        """The ``where`` of each member that a group of these positions needs."""
        raise NotImplementedError

    def take(self, where: Any, rows: slice = _ALL) -> tuple[Any, Any]:
        """A part of X, and its mask; ``rows`` may be one of its ``blocks``."""
        raise NotImplementedError

    def blocks(self, where: Any) -> list[slice]:
        """Runs of rows to take a part in, if taking it whole makes a large copy."""
        return []

    def join(self, results: Results) -> Any:
        """X with these parts replaced."""
        raise NotImplementedError


class ChannelSplitter(Splitter):
    """What tables and N-D arrays share: one mask, sliced along one axis."""

    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.X, self.shape = X, tuple(X.shape)
        self.samples = self.shape[0] if self.shape else 0
        self.axis = Axes.of(self.shape, channel_axis).columns
        noun = "column" if len(self.shape) == 2 else "channel"
        self.selection = Selection(self.shape[self.axis], self.labels, noun)
        keep = masks.read_mask(mask, self.shape, self.axis, self.like)
        self.mask = mask if keep is None else keep

    def parts(self, positions: list[int]) -> list[Any]:
        return [positions] if positions else []

    def take(self, where: list[int], rows: slice = _ALL) -> tuple[Any, Any]:
        mask = self.mask
        if masks.is_given(mask):
            mask = mask[rows, ...] if mask.shape[0] > 1 else mask
            if mask.shape[self.axis] > 1:
                mask = _take_channels(mask, where, self.axis)
        return self._take(where, rows), mask

    def blocks(self, where: list[int]) -> list[slice]:
        # On a device, each block would cost a wait.
        if _as_slice(where) or devices.is_foreign(self.like):
            return []
        row = math.prod(self.shape[1:]) // self.selection.count * len(where)
        step = max(GATHERED // max(row, 1), 1)
        starts = range(0, self.samples, step) if self.samples > step else ()
        return [slice(start, start + step) for start in starts]

    def _take(self, where: list[int], rows: slice = _ALL) -> Any:
        raise NotImplementedError

    def _rest(self, results: Results) -> tuple[list[int], np.ndarray]:
        """The untouched channels; and how to order the results followed by them."""
        touched = [at for where, _ in results for at in where]
        rest = sorted(set(range(self.selection.count)).difference(touched))
        return rest, np.argsort(touched + rest)


class ArraySplitter(ChannelSplitter):
    """Arrays of any library; and a frame, if the fit was on an array."""

    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels, self._given = frames.labels(X), X
        self.like = as_array(X)
        super().__init__(self.like, mask, channel_axis)

    def _take(self, where: list[int], rows: slice = _ALL) -> Array:
        return _take_channels(self.X[rows, ...], where, self.axis)

    def join(self, results: Results) -> Array:
        rest, order = self._rest(results)
        pieces = [*results, (rest, self._take(rest))] if rest else results
        xp, arrays = devices.namespace(self.X), [array for _, array in pieces]
        dtype = several.common_dtype(arrays)
        exact = all(_is_exact(integers, dtype) for integers in self._integers(rest))
        if not exact or self._rounded_in_reading(rest):
            raise ValueError(
                "The untouched columns hold integers that a floating-point result "
                "would round. Fit on a data frame or on several inputs, which keep "
                "their dtypes."
            )
        if xp is not np:
            joined = xp.concat([xp.astype(a, dtype) for a in arrays], axis=self.axis)
            return _take_channels(joined, order.tolist(), self.axis)
        out = np.empty_like(self.X, dtype, subok=False)
        masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
        hidden = np.zeros(self.shape if masked else 0, bool)
        for where, array in pieces:
            index = (*(_ALL,) * self.axis, _as_slice(where) or where)
            out[index] = np.asarray(array)
            if isinstance(array, np.ma.MaskedArray):
                hidden[index] = np.ma.getmask(array)
        return np.ma.MaskedArray(out, hidden) if masked else out

    def _integers(self, where: list[int]) -> list[Array]:
        """The integers among these channels, as they were given."""
        if self.labels is None:
            whole = where and not devices.is_floating(self.X)
            return [self._take(where)] if whole else []
        columns = list(nw.from_native(self._given).iter_columns())
        found = (columns[at] for at in where if columns[at].dtype.is_integer())
        return [column.drop_nulls().to_numpy() for column in found]

    def _rounded_in_reading(self, where: list[int]) -> bool:
        """Whether these channels of a list or an object array lost digits as floats."""
        given = self._given
        boxed = isinstance(given, np.ndarray) and given.dtype == object
        if not (where and (boxed or isinstance(given, list))):
            return False
        values = self._take(where)
        large = np.ma.filled(np.abs(values) >= 2**53, False)
        if values.dtype.kind != "f" or not large.any():
            return False
        items = _take_channels(np.asarray(given, object), where, self.axis)[large]
        return any(is_integer(item) and int(item) != float(item) for item in items)


class PandasSplitter(ChannelSplitter):
    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        super().__init__(X, mask, channel_axis)

    def _take(self, where: list[int], rows: slice = _ALL) -> Any:
        return _take_columns(self.X if rows == _ALL else self.X.iloc[rows], where)

    def join(self, results: Results) -> Any:
        rest, order = self._rest(results)
        # Joined by position: a duplicated index could not be aligned.
        pieces = [part for _, part in results] + ([self._take(rest)] if rest else [])
        pieces = [piece.reset_index(drop=True) for piece in pieces]
        joined = nw.get_native_namespace(self.X).concat(pieces, axis=1)
        joined = _take_columns(joined, order.tolist())
        joined.index, joined.columns = self.X.index, self.X.columns
        joined.attrs = copy.deepcopy(self.X.attrs)
        return joined


class NarwhalsSplitter(ChannelSplitter):
    """polars frames and Arrow tables."""

    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        self._columns = list(nw.from_native(X).iter_columns())
        super().__init__(X, mask, channel_axis)

    def blocks(self, where: list[int]) -> list[slice]:
        return []  # their columns are shared, never copied

    def _take(self, where: list[int], rows: slice = _ALL) -> Any:
        return self._frame([self._columns[at] for at in where])

    def join(self, results: Results) -> Any:
        columns = list(self._columns)
        for where, part in results:
            new = nw.from_native(part).iter_columns()
            for at, column in zip(where, new, strict=True):
                columns[at] = column
        return self._frame(columns)

    def _frame(self, columns: list[Any]) -> Any:
        return nw.from_dict({column.name: column for column in columns}).to_native()


class InputSplitter(Splitter):
    """A dict, a tuple, a MultiInput or a structured array."""

    def __init__(self, X: Any, inputs: dict[Any, Any], mask: Any) -> None:
        self.X, self._inputs, self.keys = X, inputs, list(inputs)
        self.samples = several.count_samples(inputs)
        self.selection = Selection(len(inputs), self.keys, "input", keyed=True)
        self.like = next(filter(devices.is_foreign, inputs.values()), None)
        self._masks = masks_by_input(mask, self.keys)

    def parts(self, positions: list[int]) -> list[Any]:
        return [self.selection.label(at) for at in positions]

    def take(self, where: Any, rows: slice = _ALL) -> tuple[Any, Any]:
        return self._inputs[where], self._masks.get(where)

    def join(self, results: Results) -> Any:
        return several.rebuilt(self.X, self._inputs | dict(results))


def masks_by_input(mask: Any, keys: list[Any], name: str = "mask") -> dict[Any, Any]:
    """The mask of each input that has one."""
    found = several.inputs_of(mask, name)
    if found is None:
        if masks.is_given(mask) and np.ndim(mask) != 1:
            raise ValueError(
                f"There are several inputs, {brief(keys)}, so {name} must be the same "
                "kind of container, with an array for each input that needs one; or "
                "have shape (n_samples,)."
            )
        return dict.fromkeys(keys, mask)
    known = set(keys)
    if unknown := [key for key in found if key not in known]:
        raise ValueError(
            f"{name} has the entries {unknown}, but the inputs are {brief(keys)}. "
            "Give it the same kind of container."
        )
    return found


def _take_channels(array: Array, where: list[int], axis: int) -> Array:
    """Some channels of an array; a view if they are evenly spaced."""
    if (steps := _as_slice(where)) is not None:
        return array[(*(_ALL,) * axis, steps, ...)]
    xp = devices.namespace(array)
    if xp is np:  # np.take would first copy all of an array that is not C-ordered
        return array[(*(_ALL,) * axis, where)]
    return xp.take(array, xp.asarray(where, device=devices.device(array)), axis=axis)


def _take_columns(frame: Any, where: list[int]) -> Any:
    """Some columns of a pandas frame. Indexing by a list would copy them."""
    steps = _as_slice(where)
    # A view costs as much as a short column's copy, and pandas warns of over 100.
    if steps or len(frame) < TALL or len(where) > 64:
        return frame.iloc[:, steps or where]
    views = [frame.iloc[:, at : at + 1] for at in where]
    return nw.get_native_namespace(frame).concat(views, axis=1)


def _as_slice(where: list[int]) -> slice | None:
    step = where[1] - where[0] if len(where) > 1 else 1
    even = step > 0 and where[-1] == where[0] + step * (len(where) - 1)
    if even and where == list(range(where[0], where[-1] + 1, step)):
        return slice(where[0], where[-1] + 1, step)
    return None


def _is_exact(integers: Array, dtype: Any) -> bool:
    xp = devices.namespace(integers)
    if xp is np:  # what a masked array hides has no value to keep
        integers = np.ma.filled(integers, 0)
    with np.errstate(invalid="ignore"):
        back = xp.astype(xp.astype(integers, dtype), integers.dtype)
    return bool(xp.all(back == integers))
