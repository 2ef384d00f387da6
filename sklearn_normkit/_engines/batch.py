"""Validated data as the engines take it, and its cutting into blocks."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.threads import ordered_map

Box = tuple[slice, ...]
Part = TypeVar("Part")

_ALL = slice(None)
_TASK = 1 << 21  # the entries of single columns that a thread takes at a time


class Block(NamedTuple):
    """Part of a batch, seen as (outer, channels, inner).

    ``keep`` (boolean) and ``weight`` broadcast to ``values``, or are None.
    """

    values: Array
    keep: Array | None
    weight: Array | None


class Output(NamedTuple):
    """What a transform writes: its dtype, and what stands for absent entries."""

    dtype: Any
    hidden_fill: float
    nan_fill: float


@dataclass(slots=True)
class Batch:
    """Values, with all that says which of them count and how much.

    ``keep``, ``hidden`` and ``weight`` have as many axes as ``values`` and broadcast
    to it. They stay as the caller gave them, and are combined one block at a time,
    so that nothing of the input's size is allocated.
    """

    values: Array
    axis: int
    keep: Array | None = None
    """Non-zero where an entry counts."""
    hidden: np.ndarray | None = None
    """True where an entry does not count: the mask of a masked array."""
    padding: Any = None
    """A position does not count if all its channels hold this value."""
    weight: Array | None = None
    weight_unit: float = 1.0
    """The engines see ``weight / weight_unit``, which is safe to sum."""
    has_zero_weight: bool = False

    @property
    def channels(self) -> int:
        return int(self.values.shape[self.axis])

    @property
    def size(self) -> int:
        return math.prod(self.values.shape)

    @property
    def is_marked(self) -> bool:
        """Whether anything but NaN says that an entry counts more or less."""
        return not (self.keep is self.hidden is self.padding is self.weight is None)

    @property
    def expands(self) -> bool:
        """Whether ``block`` may allocate arrays about as large as the block."""
        if self.hidden is not None or self.padding is not None:
            return True
        if self.keep is None and self.weight is None:
            return False
        xp = devices.namespace(self.values)
        return self.weight_unit != 1 or any(
            array is not None
            and not (
                array.dtype == dtype
                and (xp is not np or array.flags.aligned)
                and self.is_grouped(array)
            )
            for array, dtype in ((self.keep, xp.bool), (self.weight, xp.float64))
        )

    @property
    def is_traced(self) -> bool:
        """Whether the values, or the mask, cannot be read."""
        return devices.is_traced(self.values) or devices.is_traced(self.keep)

    def is_grouped(self, array: Array) -> bool:
        """Whether a strided array that broadcasts to the values can be seen as (outer,
        channels, inner) without a copy."""
        axes = list(zip(array.shape, devices.strides(array), strict=True))
        for group in (slice(self.axis), slice(self.axis + 1, None)):
            if math.prod(array.shape[group]) not in (
                1,
                math.prod(self.values.shape[group]),
            ):
                return False
            long = [(length, stride) for length, stride in axes[group] if length > 1]
            if any(
                slow != n * fast for (_, slow), (n, fast) in itertools.pairwise(long)
            ):
                return False
        return True

    def in_memory_order(self) -> tuple["Batch", list[int]]:
        """This batch with its axes sorted from slowest to fastest, and their order."""
        order = list(range(self.values.ndim))
        values = self.values
        if isinstance(values, np.ndarray) and values.flags.c_contiguous:
            return self, order
        if devices.is_tensor(values) and devices.has_plain_memory(values):
            strides = values.stride()
        elif devices.is_foreign(values) and not devices.is_cupy(values):
            return self, order
        else:
            strides = values.strides
        shape = values.shape
        # An axis of length 1 has no place in memory, so it stays where it is.
        long = [axis for axis in order if shape[axis] > 1]
        by_stride = sorted(long, key=lambda axis: -abs(strides[axis]))
        if by_stride == long:
            return self, order
        for place, axis in zip(long, by_stride, strict=True):
            order[place] = axis
        batch = self._with(lambda array: permuted(array, order))
        batch.axis = order.index(self.axis)
        return batch, order

    def sample(self) -> "Batch":
        """A few dozen positions, spread evenly over the batch."""
        shape = self.values.shape
        axes = [axis for axis in range(len(shape)) if axis != self.axis]
        box = [_ALL] * len(shape)
        wanted = 64.0
        for done, axis in enumerate(sorted(axes, key=shape.__getitem__)):
            count = min(shape[axis], math.ceil(wanted ** (1 / (len(axes) - done))))
            step = shape[axis] // count
            box[axis] = slice(step // 2, step * count, step)
            wanted /= count
        return self._with(lambda array: self.part(array, tuple(box)))

    def boxes(self, size: int) -> list[Box]:
        """Cut into boxes of at most about ``size`` entries, each of them one stretch
        of a C-ordered array unless the search for padding needs all channels.

        The cut depends on the shape alone, so no result depends on the threads.
        Boxes over the same channels come together.
        """
        shape = self.values.shape
        if self.size <= size:
            return [(_ALL,) * len(shape)]
        axes = list(reversed(range(len(shape))))
        cuts = {}
        if self.padding is not None:
            axes.remove(self.axis)
            cuts[self.axis] = [_ALL]
            size //= self.channels
        for axis in axes:
            length = shape[axis]
            step = math.ceil(length / math.ceil(length / max(size, 1)))
            starts = range(0, length, step)
            cuts[axis] = [slice(at, min(at + step, length)) for at in starts]
            size //= length
        spans = cuts.pop(self.axis)
        rest = list(itertools.product(*(cuts[axis] for axis in sorted(cuts))))
        at = self.axis
        return [(*box[:at], span, *box[at:]) for span in spans for box in rest]

    def shape_of(self, box: Box) -> tuple[int, ...]:
        lengths = zip(box, self.values.shape, strict=True)
        return tuple(len(range(length)[cut]) for cut, length in lengths)

    def block(self, box: Box) -> Block:
        values = self.values[box]
        xp = devices.namespace(values)
        shape = tuple(values.shape)
        groups = (shape[: self.axis], (shape[self.axis],), shape[self.axis + 1 :])
        keep, weight = self.keep_in(box, values), None
        if keep is not None:
            keep = _grouped(xp, keep, groups)
        if self.weight is not None:
            weight = _grouped(xp, self.weight_in(box), groups)
        shape = tuple(map(math.prod, groups))
        # NumPy's method is three times as quick as its function, which small fits feel.
        values = values.reshape(shape) if xp is np else xp.reshape(values, shape)
        return Block(values, keep, weight)

    def keep_in(self, box: Box | None, values: Array) -> Array | None:
        """All the marks on ``values``, which lie in ``box``, as one boolean mask."""
        xp, keep = devices.namespace(values), None
        if self.keep is not None:
            keep = xp.astype(self.part(self.keep, box), xp.bool, copy=False)
        if self.hidden is not None:
            shown = ~self.part(self.hidden, box)
            keep = shown if keep is None else keep & shown
        if self.padding is not None:
            keep = without_padding(values, self.axis, self.padding, keep)
        return keep

    def weight_in(self, box: Box | None) -> Array:
        """The weights in ``box`` as aligned, native floats, in ``weight_unit``."""
        weight = self.part(self.weight, box)
        xp, wide = devices.namespace(weight), devices.widest_float(weight)
        weight = xp.astype(weight, wide, copy=xp is np and not weight.flags.aligned)
        if self.weight_unit == 1:
            return weight
        # In the unit of light channels, a weight that they do not hold could overflow.
        cap = min(self.weight_unit * 2.0**40, float(xp.finfo(wide).max))
        return xp.where(weight > cap, cap, weight) / self.weight_unit

    def reduce(
        self,
        summarize: Callable[[Block, slice], Array],
        combine: Callable[[Array, Array], Array],
        size: int,
        threads: int | None,
    ) -> np.ndarray:
        """Summarize each block into (3, its channels), and bring the whole home."""
        boxes = self.boxes(size)

        def run(box: Box) -> Array:
            return summarize(self.block(box), box[self.axis])

        if len(boxes) == 1:
            total = run(boxes[0])
        else:
            # A short column takes less time than its handing over to a thread.
            narrow = self.shape_of(boxes[0])[self.axis] == 1
            step = max(_TASK // size, 1) if narrow else 1
            tasks = [boxes[at : at + step] for at in range(0, len(boxes), step)]
            done = ordered_map(lambda task: list(map(run, task)), tasks, threads)
            results = zip(boxes, itertools.chain.from_iterable(done), strict=True)
            by_span = itertools.groupby(results, lambda pair: pair[0][self.axis])
            spans = [fold(combine, (part for _, part in run)) for _, run in by_span]
            total = devices.namespace(spans[0]).concat(spans, axis=1)
        return devices.to_host(total).astype(np.float64, copy=False)

    def part(self, array: Array, box: Box | None) -> Array:
        """What lies in ``box`` of an array that broadcasts to the values; with None,
        all of it, whatever its shape turns out to be."""
        if box is None:
            return array
        lengths = zip(box, array.shape, strict=True)
        return array[tuple(cut if length > 1 else _ALL for cut, length in lengths)]

    def _with(self, change: Callable[[Array], Array]) -> "Batch":
        keep, hidden, weight = (
            None if array is None else change(array)
            for array in (self.keep, self.hidden, self.weight)
        )
        values = change(self.values)
        return replace(self, values=values, keep=keep, hidden=hidden, weight=weight)


def without_padding(
    values: Array, axis: int, padding: Any, keep: Array | None
) -> Array:
    """``keep``, less the positions where every channel holds ``padding``."""
    if devices.is_cupy(values) and values.dtype.name == "bfloat16":
        padding = values.dtype.type(padding)  # or both would be widened
    differs = values == values if padding != padding else values != padding
    # What lies under a mask must not decide whether its position is padding.
    if keep is not None:
        differs = differs & keep
    real = _any_channel(differs, axis)
    return real if keep is None else keep & real


def _any_channel(flags: Array, axis: int) -> Array:
    """It may overwrite the flags. NumPy takes longer to reduce short rows than the
    kernels take for the fit."""
    xp, shape = devices.namespace(flags), flags.shape
    if not (xp is np and loading.kernels and flags.size and flags.flags.c_contiguous):
        return xp.any(flags, axis=axis, keepdims=True)
    loading.kernels.any_channel(flags, shape[axis], math.prod(shape[axis + 1 :]))
    return flags[(*[_ALL] * axis, slice(1))]


def fold(combine: Callable[[Part, Part], Part], parts: Iterable[Part]) -> Part:
    """Combine parts in a balanced tree, holding only log2(n) of them at a time."""
    stack: list[Part] = []
    for count, part in enumerate(parts, start=1):
        while count % 2 == 0:
            part = combine(stack.pop(), part)
            count //= 2
        stack.append(part)
    total = stack.pop()
    while stack:
        total = combine(stack.pop(), total)
    return total


def permuted(array: Array, order: list[int]) -> Array:
    """A view of a strided array with its axes in this order."""
    return array.permute(order) if devices.is_tensor(array) else array.transpose(order)


def _grouped(xp: Any, array: Array, groups: tuple[tuple[int, ...], ...]) -> Array:
    """``array`` with one axis per group, expanded only in groups where it varies."""
    lengths: Iterator[int] = iter(array.shape)
    own = [tuple(itertools.islice(lengths, len(group))) for group in groups]
    wanted = [
        mine if math.prod(mine) == 1 else full
        for mine, full in zip(own, groups, strict=True)
    ]
    if wanted != own:
        array = xp.broadcast_to(array, sum(wanted, ()))
    return xp.reshape(array, tuple(map(math.prod, wanted)))
