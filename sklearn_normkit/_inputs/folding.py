"""Several kept axes as the one channel axis that the engines take, and back."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch, Box
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.axes import Axes, Shape

# Entries up to which an array that has no such view is simply copied.
SMALL = 1 << 18
# More statistics than this leave the cache; gathering runs this long is then quicker.
_WIDEST, _LONG_RUN = 1 << 15, 32


def folded(batch: Batch, axes: Axes) -> Batch:
    """The batch with one channel axis, which stands where a kept axis stood."""
    if len(axes.all_kept) < 2:
        return batch
    order, axis = _order(axes)
    stop = axis + len(axes.all_kept)
    xp = devices.namespace(batch.values)

    def fold(array: Array, lazily: bool = False) -> Array:
        if array is None:
            return None
        array = xp.permute_dims(array, order)
        before, own, after = (
            tuple(array.shape[part])
            for part in (slice(axis), slice(axis, stop), slice(stop, None))
        )
        if own != axes.lengths and math.prod(own) > 1:  # it varies along some only
            own = axes.lengths
            array = xp.broadcast_to(array, (*before, *own, *after))
        shape = (*before, math.prod(own), *after)
        if lazily and xp is np and array.size > SMALL:
            try:
                return np.reshape(array, shape, copy=False)
            except ValueError:
                return Folded(array, axis, len(own))
        return xp.reshape(array, shape)

    keep, hidden, weight = map(fold, (batch.keep, batch.hidden, batch.weight))
    values = fold(batch.values, lazily=True)
    return replace(
        batch, values=values, axis=axis, keep=keep, hidden=hidden, weight=weight
    )


def unfolded(result: Array, axes: Axes) -> Array:
    """A result in the shape of a folded batch, as a view in the shape of X."""
    if len(axes.all_kept) < 2:
        return result
    (order, axis), xp = _order(axes), devices.namespace(result)
    shape = (*result.shape[:axis], *axes.lengths, *result.shape[axis + 1 :])
    return xp.permute_dims(xp.reshape(result, shape), tuple(np.argsort(order).tolist()))


def _order(axes: Axes) -> tuple[tuple[int, ...], int]:
    """The order that brings the kept axes together, and where the first then is."""
    kept = axes.all_kept
    rest = [axis for axis in range(len(axes.shape)) if axis not in kept]
    # A copy that gathers them is slow if its innermost loop is short.
    at = max(kept) + 1 - len(kept) if axes.shape[max(kept)] > 8 else min(kept)
    return (*rest[:at], *kept, *rest[at:]), at


class Folded:
    """An array that poses as one in which ``count`` axes, from ``axis`` on, are a
    single one. Their strides allow no view, so it is gathered a box at a time."""

    def __init__(self, array: np.ndarray, axis: int, count: int) -> None:
        self._array, self._axis, self._stop = array, axis, axis + count
        self._lengths = array.shape[axis : self._stop]
        self.dtype = array.dtype
        self.shape = self._with(array.shape, math.prod(self._lengths))
        steps = zip(self._lengths, array.strides[axis : self._stop], strict=True)
        fastest = min(abs(stride) for length, stride in steps if length > 1)
        self.strides = self._with(array.strides, fastest)
        self.ndim = len(self.shape)

    def transpose(self, order: list[int]) -> "Folded":
        kept = range(self._axis, self._stop)
        groups = [[axis] for axis in self._with(tuple(range(self._array.ndim)), 0)]
        groups[self._axis] = list(kept)
        array = self._array.transpose([axis for at in order for axis in groups[at]])
        return Folded(array, order.index(self._axis), len(kept))

    def spanning(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A view (outer, wide, inner), in which the axes between the kept ones count as
        channels too, and a row of those wide channels for each true one. None unless
        the array is contiguous, and long enough to repay so many statistics."""
        order = np.argsort([-stride for stride in self._array.strides], kind="stable")
        array = self._array.transpose(order)
        kept = np.argsort(order)[self._axis : self._stop]
        first, stop = kept.min(), kept.max() + 1
        span = array.shape[first:stop]
        if not array.flags.c_contiguous or math.prod(span) * 64 > array.size:
            return None
        if math.prod(span) > _WIDEST and span[-1] >= _LONG_RUN:
            return None
        numbers = np.arange(math.prod(span)).reshape(span)
        members = np.moveaxis(numbers, (kept - first).tolist(), range(len(kept)))
        view = array.reshape(math.prod(array.shape[:first]), numbers.size, -1)
        return view, members.reshape(self.shape[self._axis], -1)

    def __getitem__(self, box: Box) -> np.ndarray:
        axis, whole = self._axis, (slice(None),) * len(self._lengths)
        part = self._array[(*box[:axis], *whole, *box[axis + 1 :])]
        start, stop, step = box[axis].indices(self.shape[axis])
        before = (slice(None),) * axis
        if step > 1:
            chosen = np.unravel_index(np.arange(start, stop, step), self._lengths)
            index: Array = (*before, *chosen)
            return np.asarray(part[index])
        out, at = np.empty(self._with(part.shape, stop - start), self.dtype), 0
        for cuts in _boxes_between(start, stop, self._lengths):
            piece = part[(*before, *cuts)]
            count = math.prod(piece.shape[axis : self._stop])
            target = out[(*before, slice(at, at + count))]
            np.reshape(target, piece.shape, copy=False)[...] = piece
            at += count
        return out

    def _with(self, numbers: Shape, merged: int) -> Shape:
        return (*numbers[: self._axis], merged, *numbers[self._stop :])


def _boxes_between(start: int, stop: int, lengths: Shape) -> Iterator[Box]:
    """The few boxes that hold, in order, these entries of a C-ordered array."""
    inner = math.prod(lengths[1:])
    while start < stop:
        row, offset = divmod(start, inner)
        if rows := 0 if offset else (stop - start) // inner:
            yield (slice(row, row + rows),)
            start += rows * inner
        else:
            end = min(stop - row * inner, inner)
            for cuts in _boxes_between(offset, end, lengths[1:]):
                yield (slice(row, row + 1), *cuts)
            start = row * inner + end
