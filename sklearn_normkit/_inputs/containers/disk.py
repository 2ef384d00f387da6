"""Arrays on disk, which are fitted in blocks that follow their chunks."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from sklearn_normkit._engines.batch import Box, fold
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.threads import ordered_map, single_threaded
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Shape, channels_in
from sklearn_normkit._inputs.container import Container, Numbers, Reduction, recognize
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.frames import is_a
from sklearn_normkit._inputs.numbers import real_numbers

T = TypeVar("T")

BLOCK_BYTES = 1 << 22
# What is worth one read, where the array has no chunks of its own.
_RUN_BYTES = 1 << 16
# Each holds a block, and its library's buffers.
_THREADS = 2


class Stored:
    """Base class of our own adapters to arrays on disk. Slices give NumPy arrays."""

    shape: Shape
    dtype: np.dtype
    chunks: Shape | None

    def __getitem__(self, box: Box) -> np.ndarray:
        raise NotImplementedError

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self[(slice(None),) * len(self.shape)]


class Disk(Container):
    """A transform's result is in memory, so for that it is read whole."""

    @staticmethod
    def holds(X: object) -> bool:
        return (
            isinstance(X, Stored)
            or is_a(X, "h5py", "Dataset")
            or is_a(X, "zarr", "Array")
            or is_a(X, "netCDF4", "Variable")
        )

    def __init__(self, X: Array, name: str = "X") -> None:
        if is_a(X, "h5py", "Dataset") and not X.id.valid:
            raise ValueError(
                f"{name} is a dataset of an HDF5 file that is closed. Keep the file "
                "open during the call, or read the dataset with [...] before closing."
            )
        super().__init__(X, name)

    @property
    def like(self) -> Array:
        return real_numbers(np.empty((0,) * len(self.X.shape), self.X.dtype), self.name)

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        return Axes.of(self.X.shape, channel_axis, self.dims)

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T:
        shape, kept = axes.shape, axes.all_kept
        if math.prod(shape) * self.X.dtype.itemsize <= BLOCK_BYTES:
            return how.of_chunk(self, data)
        mask_in, weight_in = (
            _mask_reader(data.mask, axes),
            _weight_reader(data.weight, axes),
        )
        steps = block_shape(self.X, kept, whole_channels=how.side_by_side is None)
        cuts = [
            [slice(at, min(at + step, length)) for at in range(0, length, step)]
            for step, length in zip(steps, shape, strict=True)
        ]
        order = [*kept, *(axis for axis in range(len(shape)) if axis not in kept)]
        boxes = [
            tuple(box[order.index(axis)] for axis in range(len(shape)))
            for box in itertools.product(*(cuts[axis] for axis in order))
        ]

        def of_box(box: Box) -> T:
            with single_threaded():
                X = self._block(box)
                part = Data(X, None, weight_in(box), mask_in(box))
                return how.of_chunk(recognize(X, self.name).naming(self.dims), part)

        spans = list(itertools.product(*(cuts[axis] for axis in kept)))
        # h5py reads under one lock, and a second thread only made it slower.
        # netCDF4 has no lock, and may crash under two.
        alone = is_a(self.X, "h5py", "Dataset") or is_a(self.X, "netCDF4", "Variable")
        threads = 1 if alone else _THREADS
        results, each = ordered_map(of_box, boxes, threads), len(boxes) // len(spans)
        parts = [fold(how.merge, itertools.islice(results, each)) for _ in spans]
        next(results, None)  # lets the threads go
        return how.joined(parts, [channels_in(span, axes.lengths) for span in spans])

    def _read(self) -> Numbers:
        if is_a(self.X, "netCDF4", "Variable"):  # its own conversion loses the mask
            return recognize(self.X[...], self.name).numbers
        return super()._read()

    def _block(self, box: Box) -> Array:
        try:
            return np.asanyarray(self.X[box])  # netCDF4 masks its fill value
        except Exception as error:
            where = ", ".join(f"{cut.start}:{cut.stop}" for cut in box)
            error.add_note(f"While reading {self.name}[{where}] from its file.")
            raise


def block_shape(X: Array, kept: tuple[int, ...], whole_channels: bool) -> Shape:
    """A whole number of chunks. It grows along the kept axes last, since each of a
    block's channels costs a summary."""
    shape, size = tuple(max(n, 1) for n in X.shape), max(X.dtype.itemsize, 1)
    backwards = range(len(shape))[::-1]
    unit = _chunks_of(X) or _grown(
        (1,) * len(shape), shape, backwards, _RUN_BYTES // size
    )
    unit = tuple(
        length if whole_channels and axis in kept else min(step, length)
        for axis, (step, length) in enumerate(zip(unit, shape, strict=True))
    )
    order = sorted(backwards, key=kept.__contains__)
    return _grown(unit, shape, order, BLOCK_BYTES // size)


def _chunks_of(X: Array) -> Shape | None:
    if not is_a(X, "netCDF4", "Variable"):
        return tuple(X.chunks) if X.chunks else None
    chunks = X.chunking()
    return tuple(chunks) if isinstance(chunks, list) else None


def _grown(unit: Shape, shape: Shape, order: Iterable[int], entries: int) -> Shape:
    block = list(unit)
    for axis in order:
        times = max(entries // math.prod(block), 1)
        block[axis] = min(block[axis] * times, shape[axis])
    return tuple(block)


def _mask_reader(mask: Array, axes: Axes) -> Callable[[Box], Array]:
    if not masks.is_given(mask):
        return lambda box: mask
    mask = _sliceable(mask, "mask")
    aligned = masks.aligned_shape(tuple(mask.shape), axes.shape, axes.all_kept, "mask")
    return _reader(mask, aligned, axes, "mask")


def _weight_reader(weight: Array, axes: Axes) -> Callable[[Box], Array]:
    if weight is not None:
        weight = _sliceable(weight, "sample_weight")
    if isinstance(weight, np.ndarray):
        weight = masks.without_rounding(weight)
    if weight is None or not weight.shape:
        return lambda box: weight
    found = tuple(weight.shape)
    masks.check_weight_shape(found, axes.shape[0], axes)
    if len(found) == 1:
        return lambda box: weight[box[0]]
    return _reader(weight, found, axes, "sample_weight")


def _sliceable(array: Array, name: str) -> Array:
    """An array that stays on disk, or lazy, if that is where it is."""
    source = recognize(array, name)
    stays = isinstance(source, Disk) or (source.lazy and source.labels is None)
    return array if stays else masks.plain(array, name)


def _reader(
    array: Array, aligned: Shape, axes: Axes, name: str
) -> Callable[[Box], Array]:
    """From a box of X to the part of ``array`` that goes with it."""
    every, ndim = range(len(aligned)), len(array.shape)
    own = [at for at in every if ndim == len(every) or at not in axes.all_kept][:ndim]
    added = tuple(slice(None) if at in own else None for at in every)

    def read(box: Box) -> Array:
        cuts = tuple(box[at] if aligned[at] > 1 else slice(None) for at in own)
        return masks.plain(array[cuts], name)[added]

    return read
