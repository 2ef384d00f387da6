"""One splitter for each kind of container: it cuts X into parts, and joins results."""

import copy
import math
import sys
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.alignment import by_samples, labels_along, mask_beside
from sklearn_normkit._inputs.arrangements import (
    Arrangements,
    check_mask_follows,
    labelled_in,
    restored,
)
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.integers import as_objects_if_rounded
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._samples import take_metadata
from sklearn_normkit.compose.hybrid._selectors import Selection

Where = Any
"""A list of channel positions, or the key of an input."""
Labels = Sequence[Hashable] | None


class Piece(NamedTuple):
    """A part of the result."""

    where: Where
    """The part of X that it comes from."""
    places: Where
    """Where it goes."""
    values: Array = None
    """None if it is that part of X, untouched."""


# Entries in a block of rows that is gathered from scattered channels to be fitted.
GATHERED = 1 << 19
# Rows from which a frame's scattered columns are viewed one by one, not copied.
TALL = 1 << 17
_ALL = slice(None)


def split(
    X: Array,
    offered: Metadata,
    channel_axis: int,
    keep_frames: bool = True,
    mask_names: Collection[str] = ("mask",),
) -> "Splitter":
    """The metadata that has one of the ``mask_names`` is cut as X is."""
    given = {name: offered[name] for name in mask_names if name in offered}
    splitter: Splitter
    if (inputs := several.inputs_of(X)) is not None:
        splitter = InputSplitter(X, inputs, given)
    else:
        given = {name: mask_beside(mask, X, name) for name, mask in given.items()}
        kind: type[ChannelSplitter] = ArraySplitter
        if keep_frames and frames.is_frame(X):
            kind = PandasSplitter if frames.is_pandas(X) else ColumnarSplitter
        splitter = kind(X, given, channel_axis)
    splitter.offers = bool(offered)
    splitter.shared = {name: offered[name] for name in offered if name not in given}
    if _routing.WEIGHT in offered and not several.is_dataset(X):
        weight = by_samples(offered[_routing.WEIGHT], labelled_in(X), _routing.WEIGHT)
        splitter.shared[_routing.WEIGHT] = weight
    splitter.given = X
    return splitter


class Splitter:
    X: Array
    given: Array
    """X as the user gave it, with any labels that reading it drops."""
    samples: int
    selection: Selection
    offers: bool
    """Whether any metadata came with X."""
    shared: dict[str, Array]
    """The metadata that every part gets whole."""
    labels: list[Hashable] | None = None
    """The column labels, if X came as a frame."""
    keys: list[Hashable] | None = None
    """The keys, if X is several inputs."""
    like: Array = None
    """An array in X's library and on its device."""
    moved: dict[int, int] | None = None
    """The position in X of each fitted column, if it has them in other places."""

    def parts(self, positions: list[int]) -> list[Where]:
        """The part for each member that a group of these positions needs."""
        raise NotImplementedError

    def find(self, where: Where) -> Where:
        """Where a fitted part lies in X, less any columns that its member drops."""
        moved = self.moved
        return where if moved is None else [moved[at] for at in where if at in moved]

    def take(self, where: Where, rows: slice = _ALL) -> tuple[Array, Metadata]:
        """A part of X, and its metadata; ``rows`` may be one of its ``blocks``."""
        raise NotImplementedError

    def blocks(self, where: Where) -> list[slice]:
        """Runs of rows to take a part in, if taking it whole makes a large copy."""
        return []

    def join(self, pieces: Sequence[Piece], labels: Labels = None) -> Array:
        """The pieces in X's kind of container. Without ``labels``, the columns of a
        frame keep those that they came with."""
        raise NotImplementedError


class ChannelSplitter(Splitter):
    """What tables and N-D arrays share: masks that are sliced along one axis."""

    def __init__(self, X: Array, given: Metadata, channel_axis: int) -> None:
        self.X, self.shape = X, tuple(X.shape)
        self.samples = self.shape[0] if self.shape else 0
        self.axis = Axes.of(self.shape, channel_axis).columns
        noun = "column" if len(self.shape) == 2 else "channel"
        self.selection = Selection(self.shape[self.axis], self.labels, noun)
        self._masks = {}
        for name, mask in given.items():
            keep = masks.read_mask(mask, self.shape, self.axis, self.like, name)
            self._masks[name] = mask if keep is None else keep

    def parts(self, positions: list[int]) -> list[Where]:
        return [positions] if positions else []

    def take(self, where: list[int], rows: slice = _ALL) -> tuple[Array, Metadata]:
        offered = take_metadata(
            self.shared, None if rows == _ALL else rows, self.samples
        )
        for name, mask in self._masks.items():
            if masks.is_given(mask):
                mask = mask[rows, ...] if mask.shape[0] > 1 else mask
                if mask.shape[self.axis] > 1:
                    mask = _take_channels(mask, where, self.axis)
            offered[name] = mask
        return self._take(where, rows), offered

    def blocks(self, where: list[int]) -> list[slice]:
        # On a device, each block would cost a wait.
        if _as_slice(where) or devices.is_foreign(self.like):
            return []
        row = math.prod(self.shape[1:]) // self.selection.count * len(where)
        step = max(GATHERED // max(row, 1), 1)
        starts = range(0, self.samples, step) if self.samples > step else ()
        return [slice(start, start + step) for start in starts]

    def _take(self, where: list[int], rows: slice = _ALL) -> Array:
        raise NotImplementedError

    def _gathered(self, pieces: Sequence[Piece]) -> tuple[list[Piece], list[int]]:
        """The pieces, with all the untouched channels in one; and those channels."""
        found = [piece for piece in pieces if piece.values is not None]
        pairs = sorted(
            pair
            for piece in pieces
            if piece.values is None
            for pair in zip(piece.places, piece.where, strict=True)
        )
        rest = [at for _, at in pairs]
        if rest:
            found.append(Piece(rest, [place for place, _ in pairs], self._take(rest)))
        return [piece for piece in found if piece.places], rest


class ArraySplitter(ChannelSplitter):
    """Arrays of any library; and a frame, if the fit was on an array."""

    def __init__(self, X: Array, given: Metadata, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        self.like = as_array(X)
        super().__init__(self.like, given, channel_axis)
        self._unrounded: Array = as_objects_if_rounded(X, self.like)
        if is_data_array(X) and (own := labels_along(X, self.axis)) is not None:
            self.selection = Selection(len(own), own.tolist(), self.selection.noun)

    def take(self, where: list[int], rows: slice = _ALL) -> tuple[Array, Metadata]:
        part, offered = super().take(where, rows)
        if self._rounds(where):  # which would make one key of two ids
            part = _take_channels(self._unrounded[rows], where, self.axis)
        return part, offered

    def _take(self, where: list[int], rows: slice = _ALL) -> Array:
        return _take_channels(self.X[rows, ...], where, self.axis)

    def join(self, pieces: Sequence[Piece], labels: Labels = None) -> Array:
        pieces, rest = self._gathered(pieces)
        if not pieces:
            return self.X[(*(_ALL,) * self.axis, slice(0), ...)]
        xp, arrays = devices.namespace(self.X), [piece.values for piece in pieces]
        dtype = several.common_dtype(arrays)
        exact = all(_is_exact(integers, dtype) for integers in self._integers(rest))
        if not exact or self._rounds(rest):
            raise ValueError(
                "The untouched columns hold integers that a floating-point result "
                "would round. Fit on a data frame or on several inputs, which keep "
                "their dtypes."
            )
        if xp is not np:
            joined = xp.concat([xp.astype(a, dtype) for a in arrays], axis=self.axis)
            return _take_channels(joined, _order(pieces), self.axis)
        shape = list(self.shape)
        shape[self.axis] = sum(len(piece.places) for piece in pieces)
        out = np.empty_like(self.X, dtype, subok=False, shape=shape)
        masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
        hidden = np.zeros(shape if masked else 0, bool)
        for _, places, array in pieces:
            index = (*(_ALL,) * self.axis, _as_slice(places) or places)
            out[index] = np.asarray(array)
            if isinstance(array, np.ma.MaskedArray):
                hidden[index] = np.ma.getmask(array)
        return np.ma.MaskedArray(out, hidden) if masked else out

    def _integers(self, where: list[int]) -> list[Array]:
        """The integers among these channels, as they were given."""
        if self.labels is None:
            whole = where and not devices.is_floating(self.X)
            return [self._take(where)] if whole else []
        columns = list(frames.wrapped(self.given).iter_columns())
        found = (columns[at] for at in where if columns[at].dtype.is_integer())
        return [column.drop_nulls().to_numpy() for column in found]

    def _rounds(self, where: list[int]) -> bool:
        """Whether these channels of a list or an object array lost digits as floats."""
        if self._unrounded is None or not where:
            return False
        large = np.ma.filled(np.abs(self._take(where)) >= 2**53, False)
        items = _take_channels(self._unrounded, where, self.axis)[large]
        return any(is_integer(item) and int(item) != float(item) for item in items)


class PandasSplitter(ChannelSplitter):
    def __init__(self, X: Array, given: Metadata, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        super().__init__(X, given, channel_axis)

    def _take(self, where: list[int], rows: slice = _ALL) -> Array:
        return _take_columns(self.X if rows == _ALL else self.X.iloc[rows], where)

    def join(self, pieces: Sequence[Piece], labels: Labels = None) -> Array:
        pieces, pandas = self._gathered(pieces)[0], sys.modules["pandas"]
        # Joined by position: a duplicated index could not be aligned.
        parts = [_unlabelled(values) for _, _, values in pieces]
        if not parts:
            return self.X.iloc[:, :0]
        order = _order(pieces)
        joined = _take_columns(pandas.concat(parts, axis=1, ignore_index=True), order)
        if labels is None:
            sources = _sources(pieces, order)
            same = sources == list(range(self.selection.count))
            labels = self.X.columns if same else self.X.columns[sources]
        joined.index, joined.columns = self.X.index, labels
        joined.attrs = copy.deepcopy(self.X.attrs)
        return joined


class ColumnarSplitter(ChannelSplitter):
    """polars frames and Arrow tables, whose columns are shared, never copied."""

    def __init__(self, X: Array, given: Metadata, channel_axis: int) -> None:
        self.labels = self._names = frames.labels(X) or []
        super().__init__(X, given, channel_axis)

    def blocks(self, where: list[int]) -> list[slice]:
        return []

    def _take(self, where: list[int], rows: slice = _ALL) -> Array:
        columns = [frames.column(self.X, at) for at in where]
        return frames.from_columns(columns, [self._names[at] for at in where], self.X)

    def join(self, pieces: Sequence[Piece], labels: Labels = None) -> Array:
        labels = labels or [self._names[at] for at in _sources(pieces, _order(pieces))]
        columns: dict[Hashable, Array] = {}
        row = None  # which is quicker to extend than to take apart
        for where, places, values in sorted(pieces, key=lambda p: -len(p.places)):
            own = [labels[at] for at in places]
            if values is None:
                found = [frames.column(self.X, at) for at in where]
            elif (
                row is None
                and (row := frames.polars_row(values, self.X, own)) is not None
            ):
                continue
            else:
                found = frames.columns_for(values, self.X, own)
            columns.update(zip(own, found, strict=True))
        if row is not None:
            return row.hstack([c.alias(n) for n, c in columns.items()])[list(labels)]
        if not columns:
            return frames.wrapped(self.X).select().to_native()
        return frames.from_columns([columns[name] for name in labels], labels, self.X)


class InputSplitter(Splitter):
    """A dict, a tuple, a MultiInput or a structured array."""

    def __init__(
        self, X: Array, inputs: dict[Hashable, Array], given: Metadata
    ) -> None:
        self.X, self._inputs, self.keys = X, inputs, list(inputs)
        self.samples = several.samples_in(X)
        self.selection = Selection(len(inputs), self.keys, "input", keyed=True)
        self.like = next(filter(devices.is_foreign, inputs.values()), None)
        self._masks = {
            name: masks_by_input(mask, self.keys, name) for name, mask in given.items()
        }

    def restore(self, fitted: Arrangements | None) -> None:
        """Arrange as in the fit the inputs whose members go by position."""
        inputs = restored(self._inputs, fitted)
        for name, each in self._masks.items():
            check_mask_follows(each, self._inputs, inputs, name)
        self._inputs = inputs

    def parts(self, positions: list[int]) -> list[Where]:
        return [self.selection.label(at) for at in positions]

    def take(self, where: Where, rows: slice = _ALL) -> tuple[Array, Metadata]:
        own = {name: each.get(where) for name, each in self._masks.items()}
        return self._inputs[where], self.shared | _routing.given(**own)

    def join(self, pieces: Sequence[Piece], labels: Labels = None) -> Array:
        new = {piece.where: piece.values for piece in pieces}
        inputs = {
            key: value if new[key] is None else new[key]
            for key, value in self._inputs.items()
            if key in new
        }
        if len(inputs) == len(self._inputs):
            return several.rebuilt(self.X, inputs)
        if not inputs:
            raise ValueError('Every input is dropped. Set remainder="passthrough".')
        kind = several.kind_of(self.X)
        if kind != "dict" and self.keys == list(range(len(self._inputs))):
            inputs = dict(enumerate(inputs.values()))
        return several.build(kind, inputs)


def _order(pieces: Sequence[Piece]) -> list[int]:
    """How to order the channels of the pieces, once they stand side by side."""
    places = [at for piece in pieces for at in piece.places]
    return sorted(range(len(places)), key=places.__getitem__)


def _sources(pieces: Sequence[Piece], order: list[int]) -> list[int]:
    """The column of X behind each of the result's, if no piece has changed width."""
    sources = [at for piece in pieces for at in piece.where]
    return [sources[at] for at in order]


def masks_by_input(
    mask: Array, keys: list[Hashable], name: str = "mask"
) -> dict[Hashable, Array]:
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


def _take_columns(frame: Array, where: list[int]) -> Array:
    """Some columns of a pandas frame. Indexing by a list would copy them."""
    if len(frame) > 1 and (steps := _as_slice(where)):
        return frame.iloc[:, steps]
    # A view costs as much as a short column's copy, and pandas warns of over 100.
    if len(frame) < TALL or len(where) > 64:
        return frame.take(where, axis=1)
    columns = [frame.iloc[:, at : at + 1] for at in where]
    return sys.modules["pandas"].concat(columns, axis=1)


def _unlabelled(values: Array) -> Array:
    """An array or a frame, as a pandas frame whose rows are numbered."""
    if frames.is_pandas(values):
        return values.reset_index(drop=True)
    array = np.asarray(values)
    frame = sys.modules["pandas"].DataFrame(array, copy=False)
    return frame.infer_objects() if array.dtype == object else frame


def _as_slice(where: list[int]) -> slice | None:
    step = where[1] - where[0] if len(where) > 1 else 1
    even = step > 0 and where[-1] == where[0] + step * (len(where) - 1)
    if even and where == list(range(where[0], where[-1] + 1, step)):
        return slice(where[0], where[-1] + 1, step)
    return None


def _is_exact(integers: Array, dtype: object) -> bool:
    xp = devices.namespace(integers)
    if xp is np:  # what a masked array hides has no value to keep
        integers = np.ma.filled(integers, 0)
    with np.errstate(invalid="ignore"):
        back = xp.astype(xp.astype(integers, dtype), integers.dtype)
    return bool(xp.all(back == integers))
