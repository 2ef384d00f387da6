"""Runs a function over the chunks of a Dask array or frame, with their masks."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sklearn_normkit._engines.devices import is_dask
from sklearn_normkit._engines.threads import single_threaded
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.several import inputs_of, kind_of

_FAN_IN = 8


def _module(name: str = "dask") -> Any:
    return require(name, extra="dask", needed_by="Dask input")


def is_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "map_partitions")


def within(X: Any) -> bool:
    """Whether X is a Dask collection, or has one among its inputs."""
    return is_dask(X) or any(
        map(within, (inputs_of(X) or {}).values() if kind_of(X) else ())
    )


def lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    """``function(*arguments)`` as a task; the arguments may be tasks."""
    # Dask would take apart, or hash, whatever it finds in a bound method or partial.
    return _module().delayed(_Task(function), pure=False)(*arguments)


def compute(task: Any) -> Any:
    return task.compute()


def stand_in(X: Any) -> Any:
    """No samples of X's kind and dtype, on which to check a call before it runs."""
    if is_frame(X):
        return X._meta
    X = _sized(X, range(1, X.ndim))
    return np.empty_like(X._meta, shape=(0, *X.shape[1:]))


def side_by_side(tables: list[Any]) -> Any:
    """Tables with the same rows, of which Dask may not know the number, as one."""
    join = _module("dask.array").concatenate
    return join(tables, axis=1, allow_unknown_chunksizes=True)


def reduce_chunks(
    summarize: Callable[[Any, Any, Any], Any],
    merge: Callable[[Any, Any], Any],
    X: Any,
    sample_weight: Any,
    mask: Any,
    axis: int | None,
    *,
    split_channels: bool,
) -> list[Any]:
    """Tasks that merge ``summarize(chunk, weight, mask)`` over X in a tree: one for
    each run of channels that X's chunks make."""
    X, mask, weight = _aligned(X, mask, sample_weight, axis, split_channels)
    chunks = _chunks(X, alone=mask is None and weight is None)
    keeps, weights = _chunks(mask), _chunks(weight)
    spans: dict[int, list[Any]] = {}
    for index in np.ndindex(chunks.shape):
        chunk = chunks[index], _beside(weights, index), _beside(keeps, index)
        span = 0 if axis is None or is_frame(X) else index[axis]
        spans.setdefault(span, []).append(lazily(summarize, *chunk))

    def merge_all(*parts: Any) -> Any:
        return functools.reduce(merge, parts)

    for tasks in spans.values():
        while len(tasks) > 1:
            starts = range(0, len(tasks), _FAN_IN)
            tasks[:] = [lazily(merge_all, *tasks[at : at + _FAN_IN]) for at in starts]
    return [tasks[0] for tasks in spans.values()]


def map_chunks(
    function: Callable[[Any, Any, slice], Any],
    X: Any,
    mask: Any,
    axis: int | None,
    meta: Any,
    *,
    split_channels: bool,
) -> Any:
    """The lazy result of ``function(chunk, mask, its channels)`` on every chunk.

    ``meta`` is its result on ``stand_in(X)``.
    """
    X, mask, _ = _aligned(X, mask, None, axis, split_channels)
    if is_frame(X):
        return _map_partitions(function, X, mask, meta)
    ends = None if axis is None else np.cumsum((0, *X.chunks[axis])).tolist()

    def run(chunk: Any, keep: Any, channels: Any) -> Any:
        span = slice(None) if channels is None else slice(*channels[0])
        return function(chunk, keep, span)

    da = _module("dask.array")
    axes = tuple(range(X.ndim))
    spans: tuple[Any, Any] = (None, None)
    if ends is not None:
        pairs = np.fromiter(itertools.pairwise(ends), object)
        spans = (da.from_array(pairs, chunks=1), (axis,))
    return da.blockwise(
        _Task(run),
        axes,
        *(X, axes, mask, None if mask is None else axes, *spans),
        align_arrays=False,
        adjust_chunks=dict(enumerate(X.chunks)),
        dtype=meta.dtype,
        meta=meta,
    )


def _map_partitions(function: Any, X: Any, mask: Any, meta: Any) -> Any:
    def run(part: Any, keep: Any = None) -> Any:
        return _like_frame(function(part, keep, slice(None)), part)

    meta = _like_frame(meta, X._meta)
    if mask is None:
        return X.map_partitions(_Task(run), meta=meta)
    parts, keeps = _chunks(X), _chunks(mask)
    tasks = [
        lazily(run, parts[at], _beside(keeps, at)) for at in np.ndindex(parts.shape)
    ]
    divisions = X.divisions if X.known_divisions else None
    return _module("dask.dataframe").from_delayed(tasks, meta, divisions)


def _like_frame(result: Any, frame: Any) -> Any:
    if not isinstance(result, np.ndarray):
        return result
    if frame.ndim == 1:
        return type(frame)(result, index=frame.index, name=frame.name)
    return type(frame)(result, index=frame.index, columns=frame.columns)


class _Task:
    """A function that starts no threads of its own, since Dask runs many at once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = "normkit"

    def __call__(self, *arguments: Any) -> Any:
        with single_threaded():
            return self.function(*arguments)


def _aligned(
    X: Any, mask: Any, weight: Any, axis: int | None, split_channels: bool
) -> tuple[Any, Any, Any]:
    """X, and its mask and weights as Dask arrays whose chunks match its own."""
    masks.check_column_order(*(a._meta if is_frame(a) else a for a in (mask, X)))
    mask = _as_array(mask, "mask") if masks.is_given(mask) else None
    weight = None if weight is None else _as_array(weight, "sample_weight")
    others = [array for array in (mask, weight) if array is not None and array.ndim]
    if is_frame(X):
        chunks: Any = ((math.nan,) * X.npartitions, *((n,) for n in X._meta.shape[1:]))
        if not all(_follows(array, chunks[0]) for array in others):
            lengths = _module().compute(*(lazily(len, part) for part in _chunks(X)))
            chunks = (lengths, *chunks[1:])
    else:
        X = _sized(X, range(1, X.ndim))
        if not all(_follows(array, X.chunks[0]) for array in others):
            X = _sized(X, [0])
        if X.ndim > 1 and not all(map(all, X.chunks[1:])):  # chunks of no columns
            X = X.rechunk({at: -1 for at in range(1, X.ndim) if 0 in X.chunks[at]})
        if axis is not None and not split_channels and X.numblocks[axis] > 1:
            X = X.rechunk({axis: -1})
        chunks = X.chunks
    shape = tuple(map(sum, chunks))
    if mask is not None:
        mask = _chunked(mask, chunks, shape, axis, "mask")
    if weight is not None and weight.ndim:
        if weight.ndim > 1 or not _follows(weight, chunks[0]):
            weight = _sized(weight, [0])
            masks.check_weight_shape(weight.shape, shape[0])
        weight = _chunked(weight, chunks[:1], shape[:1], None, "sample_weight")
    return X, mask, weight


def _as_array(array: Any, name: str) -> Any:
    if is_frame(array):
        return array.to_dask_array(optimize=False)
    return array if is_dask(array) else as_array(array, name)


def _follows(array: Any, rows: Sequence[float]) -> bool:
    """Whether ``array`` has unknown lengths, in as many chunks as ``rows``. It then
    comes from the same source, and each pair of chunks is checked when it meets."""
    unknown = math.isnan(array.shape[0]) and math.isnan(sum(rows))
    return unknown and array.numblocks[0] == len(rows)


def _sized(array: Any, axes: Any) -> Any:
    """``array`` with known lengths along ``axes``, which may take a pass."""
    if any(math.isnan(array.shape[axis]) for axis in axes):
        return array.copy().compute_chunk_sizes()
    return array


def _chunked(array: Any, chunks: Any, shape: Any, axis: int | None, name: str) -> Any:
    """A mask, with X's number of axes and X's chunks where it does not broadcast."""
    follows = array.ndim and _follows(array, chunks[0])
    array = _sized(array, range(1 if follows else 0, array.ndim))
    found = tuple(array.shape)
    if follows:  # any length will do for comparing the shapes
        found, shape = (2, *found[1:]), (2, *shape[1:])
    aligned = masks.aligned_shape(found, shape, axis, name)
    if len(found) < len(shape):
        per_sample = len(found) == 1
        new = range(1, len(shape)) if per_sample else [axis]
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


def _chunks(array: Any, alone: bool = False) -> Any:
    """The chunks as a grid of tasks.

    Only a frame that is ``alone`` is optimized. Otherwise a source shared by X, its
    mask and its weights would be read for each, and cut into different partitions.
    """
    if not is_dask(array):
        return array
    tasks = array.to_delayed(optimize_graph=alone and is_frame(array))
    return np.fromiter(tasks, object) if is_frame(array) else tasks


def _beside(grid: Any, index: tuple[int, ...]) -> Any:
    """The chunk of a mask or of weights that belongs to X's chunk at ``index``."""
    if grid is None or grid.dtype != object:
        return grid
    padded = index + (0,) * grid.ndim
    return grid[
        tuple(min(at, n - 1) for at, n in zip(padded, grid.shape, strict=False))
    ]
