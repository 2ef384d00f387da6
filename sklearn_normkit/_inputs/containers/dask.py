"""Dask arrays and frames, whose chunks are paired with those of masks and weights."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import ModuleType
from typing import TypeVar, cast

import numpy as np

from sklearn_normkit._engines.devices import Array, is_dask
from sklearn_normkit._engines.threads import single_threaded
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames, masks
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Kept, as_tuple, channels_in
from sklearn_normkit._inputs.container import (
    Container,
    Mapper,
    Numbers,
    Pending,
    Reduction,
    as_array,
    recognize,
)
from sklearn_normkit._inputs.containers.frame import not_a_table
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.frames import is_dask_frame

T = TypeVar("T")
Chunks = tuple[tuple[float, ...], ...]

_FAN_IN = 8


class Dask(Container):
    holds = staticmethod(is_dask)
    lazy, tabular = True, False

    def __init__(self, X: Array, name: str = "X") -> None:
        super().__init__(X if is_dask_frame(X) else _sized(X, range(1, X.ndim)), name)

    @property
    def head(self) -> Array:
        if is_dask_frame(self.X):
            return self.X._meta
        return np.empty_like(self.X._meta, shape=(0, *self.X.shape[1:]))

    @property
    def labels(self) -> list[Hashable] | None:
        return frames.labels(self.head)

    @property
    def ndim(self) -> int:
        return int(self.X.ndim)

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        if is_dask_frame(self.X) and self.X.ndim == 1:
            raise not_a_table(self.X)
        shape = self.head.shape if is_dask_frame(self.X) else self.X.shape
        return Axes.of(shape, channel_axis, self.dims)

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T | Pending[T]:
        """A task that merges the chunks' results in a tree."""
        split = how.side_by_side is not None
        X, mask, weight = _aligned(self.X, data.mask, data.weight, axes, split)
        kept = () if is_dask_frame(X) else axes.all_kept
        chunks = _chunks(X, alone=mask is None and weight is None)
        keeps, weights = _chunks(mask), _chunks(weight)

        def of_chunk(chunk: Array, weight: Array, keep: Array) -> T:
            return how.of_chunk(recognize(chunk), Data(chunk, None, weight, keep))

        def merge_all(*parts: T) -> T:
            return functools.reduce(how.merge, parts)

        spans: dict[tuple[int, ...], list[Pending[T]]] = {}
        for index in np.ndindex(chunks.shape):
            chunk = chunks[index], _beside(weights, index), _beside(keeps, index)
            span = tuple(index[axis] for axis in kept)
            spans.setdefault(span, []).append(_task(of_chunk, *chunk))
        for tasks in spans.values():
            while len(tasks) > 1:
                starts = range(0, len(tasks), _FAN_IN)
                tasks[:] = [
                    _task(merge_all, *tasks[at : at + _FAN_IN]) for at in starts
                ]
        totals = [spans[span][0] for span in sorted(spans)]
        if len(totals) == 1:
            return totals[0]
        boxes = list(itertools.product(*(_cuts(X, axis) for axis in kept)))

        def join(*parts: T) -> T:
            return how.joined(parts, [channels_in(b, axes.lengths) for b in boxes])

        return _task(join, *totals)

    def map(
        self, function: Mapper, mask: Array, axis: Kept, *, split_channels: bool
    ) -> Array:
        whole = Axes(self.head.shape, as_tuple(axis))
        lengths = whole.lengths

        def run(chunk: Array, keep: Array = None, *cuts: Array) -> Array:
            channels = channels_in([cut[0] for cut in cuts], lengths)
            return function(recognize(chunk), keep, channels)

        meta = run(self.head)
        X, mask, _ = _aligned(self.X, mask, None, whole, split_channels)
        if is_dask_frame(X):
            return _map_partitions(run, X, [] if mask is None else [mask], meta)
        da = _module("dask.array")
        axes = tuple(range(X.ndim))
        spans = []
        for at in whole.all_kept:
            spans += [da.from_array(np.fromiter(_cuts(X, at), object), chunks=1), (at,)]
        return da.blockwise(
            _Task(run),
            axes,
            *(X, axes, mask, None if mask is None else axes, *spans),
            align_arrays=False,
            adjust_chunks=dict(enumerate(X.chunks)),
            dtype=meta.dtype,
            meta=meta,
        )

    def map_samples(
        self, function: Callable[..., Array], mask: Array, axis: Kept, *beside: Array
    ) -> Array:
        X = self.X
        if not is_dask_frame(X) and math.prod(X.numblocks[1:]) > 1:
            rows = {} if math.isnan(X.shape[0]) else {0: "auto"}
            X = X.rechunk(rows | dict.fromkeys(range(1, X.ndim), -1))
        mask_beside(mask, X)
        arguments = (mask, *beside)
        given = [at for at, array in enumerate(arguments) if masks.is_given(array)]
        arrays = [_as_array(arguments[at], "An array beside X") for at in given]
        X, chunks = _measured(X, arrays)
        arrays = [_by_rows(array, chunks[0]) for array in arrays]
        constants = [None if masks.is_given(a) else a for a in arguments]

        def run(chunk: Array, *parts: Array) -> Array:
            found = dict(enumerate(constants)) | dict(zip(given, parts, strict=True))
            return function(recognize(chunk), *found.values())

        meta = run(self.head, *(Dask(array).head for array in arrays))
        if is_dask_frame(X):
            return _map_partitions(run, X, arrays, meta)
        pairs: list[Array] = []
        for number, array in enumerate([X, *arrays]):
            pairs += [array, ["row", *(f"{number}.{n}" for n in range(1, array.ndim))]]
        others = {f"out.{at}": meta.shape[at] for at in range(1, meta.ndim)}
        return _module("dask.array").blockwise(
            _Task(run),
            ["row", *others],
            *pairs,
            new_axes=others,
            concatenate=True,
            align_arrays=False,
            adjust_chunks={"row": X.chunks[0]},
            meta=meta,
        )

    def _read(self) -> Numbers:
        return recognize(self.head, self.name).numbers


def after(function: Callable[..., T], *arguments: object) -> T | Pending[T]:
    """``function(*arguments)``: at once, or as a task if an argument is one."""
    if any(map(is_dask, arguments)):
        return _task(function, *arguments)
    return function(*arguments)


def side_by_side(tables: list[Array]) -> Array:
    """Tables with the same rows, of which Dask may not know the number, as one."""
    join = _module("dask.array").concatenate
    return join(tables, axis=1, allow_unknown_chunksizes=True)


def _cuts(X: Array, axis: int) -> list[slice]:
    ends = np.cumsum((0, *X.chunks[axis])).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _module(name: str = "dask") -> ModuleType:
    return require(name, extra="dask", needed_by="Dask input")


def _task(function: Callable[..., T], *arguments: object) -> Pending[T]:
    # Dask would take apart, or hash, whatever it finds in a bound method or partial.
    return cast(Pending[T], _module().delayed(_Task(function), pure=False)(*arguments))


def _map_partitions(
    function: Callable[..., Array], X: Array, beside: list[Array], meta: Array
) -> Array:
    def run(part: Array, *others: Array) -> Array:
        return _like_frame(function(part, *others), part)

    meta = _like_frame(meta, X._meta)
    if not beside:
        return X.map_partitions(_Task(run), meta=meta)
    parts, grids = _chunks(X), list(map(_chunks, beside))
    tasks = [
        _task(run, parts[at], *(_beside(grid, at) for grid in grids))
        for at in np.ndindex(parts.shape)
    ]
    divisions = X.divisions if X.known_divisions else None
    return _module("dask.dataframe").from_delayed(tasks, meta, divisions)


def _like_frame(result: Array, frame: Array) -> Array:
    if not isinstance(result, np.ndarray):
        return result
    if frame.ndim == 1:
        return type(frame)(result, index=frame.index, name=frame.name)
    return type(frame)(result, index=frame.index, columns=frame.columns)


class _Task:
    """A function that starts no threads of its own, since Dask runs many at once."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function
        self.__name__ = "normkit"

    def __call__(self, *arguments: Array) -> Array:
        with single_threaded():
            return self.function(*arguments)


def _aligned(
    X: Array, mask: Array, weight: Array, axes: Axes, split_channels: bool
) -> tuple[Array, Array, Array]:
    """X, and its mask and weights as Dask arrays whose chunks match its own."""
    mask_beside(mask, X)
    mask = _as_array(mask, "mask") if masks.is_given(mask) else None
    if weight is not None:
        weight = _as_array(weight, "sample_weight")
        weight = weight if is_dask(weight) else masks.without_rounding(weight)
    X, chunks = _measured(X, [a for a in (mask, weight) if a is not None and a.ndim])
    if not is_dask_frame(X):
        if not split_channels and any(X.numblocks[at] > 1 for at in axes.all_kept):
            X = X.rechunk(dict.fromkeys(axes.all_kept, -1))
        chunks = X.chunks
    shape: Array = tuple(map(sum, chunks))
    if mask is not None:
        mask = _chunked(mask, chunks, shape, axes.all_kept, "mask")
    if weight is not None and weight.ndim:
        if weight.ndim not in (1, len(shape)) or not _follows(weight, chunks[0]):
            weight = _sized(weight, range(weight.ndim))
            masks.check_weight_shape(weight.shape, shape[0], axes._replace(shape=shape))
        own = slice(weight.ndim)
        weight = _chunked(weight, chunks[own], shape[own], (), "sample_weight")
    return X, mask, weight


def _measured(X: Array, others: list[Array]) -> tuple[Array, Chunks]:
    """X and its chunks, whose lengths are known if other arrays must be cut alike."""
    if is_dask_frame(X):
        rows = (math.nan,) * X.npartitions
        if not all(_follows(array, rows) for array in others):
            rows = _module().compute(*(_task(len, part) for part in _chunks(X)))
        return X, (rows, *((n,) for n in X._meta.shape[1:]))
    X = _sized(X, range(1, X.ndim))
    if not all(_follows(array, X.chunks[0]) for array in others):
        X = _sized(X, [0])
    if X.ndim > 1 and not all(map(all, X.chunks[1:])):  # chunks of no columns
        X = X.rechunk({at: -1 for at in range(1, X.ndim) if 0 in X.chunks[at]})
    return X, X.chunks


def _by_rows(array: Array, rows: tuple[float, ...]) -> Array:
    """An array with X's samples, or one for all, in chunks of X's rows."""
    follows = _follows(array, rows)
    array = _sized(array, range(1 if follows else 0, array.ndim))
    if not follows:
        masks.check_samples(array.shape, int(sum(rows)))
    chunks = (rows, *((length,) for length in array.shape[1:]))
    return _chunked(array, chunks, tuple(map(sum, chunks)), (), "An array beside X")


def _as_array(array: Array, name: str) -> Array:
    if is_dask_frame(array):
        return array.to_dask_array(optimize=False)
    return array if is_dask(array) else as_array(array, name)


def _follows(array: Array, rows: Sequence[float]) -> bool:
    """Whether ``array`` has unknown lengths, in as many chunks as ``rows``. It then
    comes from the same source, and each pair of chunks is checked when it meets."""
    unknown = bool(array.ndim) and math.isnan(array.shape[0]) and math.isnan(sum(rows))
    return unknown and array.numblocks[0] == len(rows)


def _sized(array: Array, axes: Iterable[int]) -> Array:
    """``array`` with known lengths along ``axes``, which may take a pass."""
    if any(math.isnan(array.shape[axis]) for axis in axes):
        return array.copy().compute_chunk_sizes()
    return array


def _chunked(
    array: Array, chunks: Chunks, shape: Array, kept: tuple[int, ...], name: str
) -> Array:
    """A mask, with X's number of axes and X's chunks where it does not broadcast."""
    follows = _follows(array, chunks[0])
    array = _sized(array, range(1 if follows else 0, array.ndim))
    found = tuple(array.shape)
    if follows:  # any length will do for comparing the shapes
        found, shape = (2, *found[1:]), (2, *shape[1:])
    aligned = masks.aligned_shape(found, shape, kept, name)
    if len(found) < len(shape):
        per_sample = len(found) == 1
        new = range(1, len(shape)) if per_sample else kept
        array = array[
            tuple(None if at in new else slice(None) for at in range(len(shape)))
        ]
    wanted = {
        at: chunks[at] if aligned[at] == shape[at] else -1
        for at in range(1 if follows else 0, len(shape))
    }
    if is_dask(array):
        return array.rechunk(wanted)
    return _module("dask.array").from_array(array, tuple(wanted.values()), name=False)


def _chunks(array: Array, alone: bool = False) -> Array:
    """The chunks as a grid of tasks.

    Only a frame that is ``alone`` is optimized. Otherwise a source shared by X, its
    mask and its weights would be read for each, and cut into different partitions.
    """
    if not is_dask(array):
        return array
    tasks = array.to_delayed(optimize_graph=alone and is_dask_frame(array))
    return np.fromiter(tasks, object) if is_dask_frame(array) else tasks


def _beside(grid: Array, index: tuple[int, ...]) -> Array:
    """The chunk of a mask or of weights that belongs to X's chunk at ``index``."""
    if grid is None or grid.dtype != object:
        return grid
    padded = index + (0,) * grid.ndim
    return grid[
        tuple(min(at, n - 1) for at, n in zip(padded, grid.shape, strict=False))
    ]
