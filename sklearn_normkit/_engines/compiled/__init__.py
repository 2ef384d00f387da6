"""The engine for NumPy arrays: Cython kernels, run over blocks by Python threads."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklearn_normkit._engines import portable
from sklearn_normkit._engines.batch import Batch, Block, Box, Output
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.rounding import largest, rounded
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine, Moments

# Entries per block. One that the kernels can read where it lies is large, to spare
# Python's overhead. One that must be copied first is small, and gets few threads, so
# that the copies stay in cache and under 16 MiB on any machine.
DIRECT_BLOCK = 1 << 22
STAGED_BLOCK = 1 << 18
_STAGED_THREADS = 3

_FLOAT16, _FLOAT32, _FLOAT64 = map(np.dtype, ("f2", "f4", "f8"))
_NATIVE = frozenset(map(np.dtype, ("f4", "f8", "u1", "i2", "u2", "i4", "i8")))
_LARGEST = {dtype: float(np.finfo(dtype).max) for dtype in (_FLOAT32, _FLOAT64)}


kernels = loading.kernels


class Marks(NamedTuple):
    """What the kernels work out as they go, where a block would be given a mask."""

    inverted: bool = False
    """Whether the block's ``keep`` is True where an entry is hidden."""
    padding: np.ndarray | None = None
    """In the values' dtype. The block then has no ``keep``, and whole rows."""


_NO_MARKS = Marks()


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per channel, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    if unit is not None:  # extreme magnitudes, too rare to deserve a kernel
        return portable.shifted_sums(batch, shift, unit)
    if spanning := _spanning(batch):
        wide, members = spanning
        shifts = np.empty(members.size)
        shifts[members] = shift[:, None]
        return np.asarray(shifted_sums(wide, shifts)[:, members].sum(axis=2))
    batch, marks, size, threads = _unexpanded(batch)
    skip_nan = False

    def summarize(block: Block, span: slice) -> np.ndarray:
        # Both loops give the same bits without NaN, so the race for the flag is benign.
        nonlocal skip_nan
        x, keep, weight = readable(block.values, True), block.keep, block.weight
        out = np.empty((3, x.shape[1]))
        if kernels.shifted_sums(x, keep, weight, shift[span], out, skip_nan, marks):
            skip_nan = True
            kernels.shifted_sums(x, keep, weight, shift[span], out, True, marks)
        return out

    return batch.reduce(summarize, np.add, size, threads)


def extrema(batch: Batch) -> np.ndarray:
    """Per channel, the weight, the minimum and the maximum."""
    if spanning := _spanning(batch):
        weight, low, high = extrema(spanning[0])[:, spanning[1]]
        return np.stack([weight.sum(axis=1), low.min(axis=1), high.max(axis=1)])
    batch, marks, size, threads = _unexpanded(batch)

    def summarize(block: Block, span: slice) -> np.ndarray:
        x, out = readable(block.values, True), np.empty((3, block.values.shape[1]))
        kernels.extrema(x, block.keep, block.weight, out, marks)
        return out

    widen = functools.partial(portable.widen, np)
    return batch.reduce(summarize, widen, size, threads)


def apply(
    batch: Batch, affine: Affine, output: Output, out: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    result = np.empty(batch.values.shape, output.dtype) if out is None else out

    def in_box(box: Box) -> tuple[Affine, None]:
        return affine.take(box[batch.axis]), None

    batch, marks, size, threads = _unexpanded(batch, STAGED_BLOCK // 2)
    return result, write(batch, output, result, in_box, size, threads, marks)


def write(
    batch: Batch,
    output: Output,
    result: np.ndarray,
    in_box: Callable[[Box], tuple[Affine, np.ndarray | None]],
    size: int,
    threads: int | None,
    marks: Marks = _NO_MARKS,
) -> bool:
    """Fill ``result``, given each box's map and, for cells, its rows' codes."""
    native = result.dtype in _LARGEST
    scratch_dtype = result.dtype if native else _FLOAT64
    limit = largest(output.dtype, _FLOAT64)
    if not native:
        size, threads = STAGED_BLOCK // 2, _STAGED_THREADS
    elif size > STAGED_BLOCK and not result.flags.forc:
        size, threads = STAGED_BLOCK, _STAGED_THREADS

    def run(box: Box) -> float:
        (x, keep, _), target, (affine, codes) = (
            batch.block(box),
            result[box],
            in_box(box),
        )
        direct = native and _in_place(target)
        scratch = target if direct else np.empty(target.shape, scratch_dtype)
        fills = output.hidden_fill, output.nan_fill
        x = readable(x, codes is None)
        peak: float = kernels.apply(
            x, keep, affine, *fills, scratch, codes, limit, marks
        )
        if result.dtype == _FLOAT16 and _in_place(target):
            kernels.convert_half(scratch, target)
        elif not direct:
            with np.errstate(over="ignore"):
                target[...] = rounded(np, scratch, output.dtype)
        return peak

    return max(ordered_map(run, batch.boxes(size), threads)) > limit


def apply_to_rows(X: np.ndarray, affine: Affine, nan_fill: float) -> np.ndarray | None:
    """The shortcut for serving: a few float rows, mapped at next to no overhead.

    None unless X is that simple, has the map's width and holds nothing suspect.
    """
    limit = _LARGEST.get(X.dtype)
    if (
        kernels is None
        or limit is None
        or X.ndim != 2
        or X.shape[1] != affine.table.shape[1]
        or not 0 < X.size <= STAGED_BLOCK
        or not affine.complete
        or abs(nan_fill) > limit
        or not _in_place(X)
    ):
        return None
    out = np.empty(X.shape, X.dtype)
    return out if kernels.apply(X, None, affine, 0.0, nan_fill, out) <= limit else None


def moments_of_rows(X: np.ndarray) -> Moments | None:
    """Those of a float table, in one call. None if they might take more."""
    if not (kernels and X.dtype in _LARGEST and X.ndim == 2 and _in_place(X)):
        return None
    out = np.empty((4, X.shape[1]))
    if not kernels.moments(X, out):
        return None
    return Moments(out[0], out[1], out[2], out[3], np.zeros(X.shape[1], np.int32))


def _in_place(array: np.ndarray) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def readable(values: np.ndarray, halves: bool = False) -> np.ndarray:
    """``values`` as the kernels read them: contiguous, and of a type they know. Only
    those for tiles take ``halves``."""
    dtype = values.dtype
    if dtype == _FLOAT16 and halves:
        return np.require(values, requirements=["C", "A"])
    if dtype == _FLOAT16:
        wide = np.empty(values.shape, _FLOAT32)
        kernels.convert_half(np.require(values, requirements=["C", "A"]), wide)
        return wide
    if dtype.kind == "b":  # any byte but 0 is True: Pillow stores 255
        dtype = np.dtype(np.uint8)
    elif dtype not in _NATIVE:
        dtype = _FLOAT32 if dtype.itemsize <= 2 else _FLOAT64
    elif _in_place(values):
        return values
    return values.astype(dtype, order="C")


def _spanning(batch: Batch) -> tuple[Batch, np.ndarray] | None:
    """Kept axes that lie apart, as wider channels that can be read where they lie."""
    if hasattr(batch.values, "spanning") and not batch.is_marked:
        found = batch.values.spanning()
        return found and (Batch(found[0], 1), found[1])
    return None


def _unexpanded(
    batch: Batch, longest: int = DIRECT_BLOCK
) -> tuple[Batch, Marks, int, int | None]:
    """The batch without what the kernels take as ``Marks``, and its blocking. Padding
    is left to them only if a block is sure to hold rows, which may be so long."""
    dtype, padding = batch.values.dtype, batch.padding
    if batch.keep is padding is None and batch.hidden is not None:
        batch = replace(batch, keep=batch.hidden, hidden=None)
        return batch, Marks(inverted=True), *blocking(batch)
    known = dtype in _NATIVE or dtype == _FLOAT16
    if batch.keep is batch.hidden is None and known and padding == padding is not None:
        bare = replace(batch, padding=None)
        size, threads = blocking(bare)
        if (row := math.prod(batch.values.shape[batch.axis :])) <= min(size, longest):
            flags = min(size, max(STAGED_BLOCK, 64 * row))  # the most of any thread
            threads = threads or 3 * DIRECT_BLOCK // flags
            return bare, Marks(padding=np.array(padding, dtype)), size, threads
    return batch, _NO_MARKS, *blocking(batch)


def blocking(
    batch: Batch, transposed: bool = False, halves: bool = True
) -> tuple[int, int | None]:
    """The block size, and the most threads."""
    values, staged = batch.values, (STAGED_BLOCK, _STAGED_THREADS)
    if values.dtype not in _NATIVE and not (halves and values.dtype == _FLOAT16):
        return staged
    if not isinstance(values, np.ndarray):
        run = getattr(values, "run", 0)  # a frame's columns, each where it lies
        long = run >= STAGED_BLOCK // 8 and not batch.expands
        return (min(run, DIRECT_BLOCK), None) if long else staged
    if not _in_place(values.T if transposed else values):
        return staged
    if not batch.expands:
        return DIRECT_BLOCK, None
    # Flags take a byte each. But a block of all the channels may have to be copied.
    position = math.prod(values.shape[batch.axis :])
    if batch.weight is not None or (batch.padding is not None and position > staged[0]):
        return staged
    return 4 * STAGED_BLOCK, _STAGED_THREADS
