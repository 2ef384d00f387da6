"""The engine for CSR and CSC matrices, whose implicit zeros count as data."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sklearn_normkit._engines import compiled, portable
from sklearn_normkit._engines.batch import Batch, Output, fold
from sklearn_normkit._engines.cells import compiled as cells
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.cells.spread import Spread
from sklearn_normkit._engines.rounding import largest, rounded
from sklearn_normkit._engines.threads import ordered_map, single_threaded
from sklearn_normkit._math import Affine

if TYPE_CHECKING:
    from sklearn_normkit._engines.choice import Engine

CHUNK = 1 << 18
"""Stored entries."""
_THREADS = 2


class _Chunk:
    """The stored entries of some rows of a CSR matrix, or some columns of a CSC one."""

    def __init__(self, batch: Batch, start: int, stop: int) -> None:
        X, major = batch.values, slice(start, stop)
        self.by_rows = X.format == "csr"
        self.span = slice(None) if self.by_rows else major
        self.shape = (
            (stop - start, X.shape[1]) if self.by_rows else (X.shape[0], stop - start)
        )
        self.stored = slice(X.indptr[start], X.indptr[stop])
        self._X, self._ends = X, X.indptr[start : stop + 1]
        box = (major, slice(None)) if self.by_rows else (slice(None), major)
        self.keep = None if batch.keep is None else batch.part(batch.keep, box) != 0
        self.weight = None if batch.weight is None else batch.weight_in(box)[:, 0]

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.asarray(np.diff(self._ends))

    @functools.cached_property
    def indices(self) -> np.ndarray:
        X = self._X
        indices: np.ndarray = X.indices[self.stored].astype(np.intp, copy=False)
        # SciPy does not check them, and the kernels write where they point.
        if indices.view(np.uintp).max(initial=0) >= X.shape[self.by_rows]:
            raise _damaged(X)
        return indices

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.asarray(self._X.data[self.stored], np.float64)

    def of_column(self, values: np.ndarray) -> np.ndarray:
        """Each entry's share of one value per column; ``of_row`` likewise."""
        return values[self.indices] if self.by_rows else values.repeat(self.lengths)

    def of_row(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.lengths) if self.by_rows else values[self.indices]

    @functools.cached_property
    def kept(self) -> Any:
        if self.keep is None:
            return True
        rows, columns = map(np.arange, self.shape)
        full = np.broadcast_to(self.keep, self.shape)
        return full[self.of_row(rows), self.of_column(columns)]

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """That of each entry."""
        indices = self.indices  # checked either way
        return indices if self.by_rows else self.of_column(np.arange(self.shape[1]))

    @property
    def entries(self) -> Cells:
        """The entries as a table of one channel, whose groups are their columns."""
        keep = None if self.keep is None else self.kept[:, None]
        weight = None if self.weight is None else self.of_row(self.weight)[:, None]
        batch = Batch(self.values[:, None], 1, keep, weight=weight)
        return Cells.of(batch, self.columns, self.shape[1])

    def total(self, terms: np.ndarray | None) -> np.ndarray:
        """The sum of ``terms`` in each column, or without any the number of entries."""
        return np.bincount(self.columns, terms, self.shape[1])

    def zeros(self, counted: np.ndarray) -> np.ndarray:
        """The weight of each column's implicit zeros: all that is not stored.
        ``counted`` is that of its stored entries that are present."""
        if self.keep is None and self.weight is None:
            has_nan = counted.sum() < len(self.values)
            return np.asarray(
                self.shape[0] - (self.total(None) if has_nan else counted)
            )
        # The difference must be exactly 0 for a full column, so it is taken 26 bits
        # at a time, in which sums are exact.
        zeros = np.zeros(self.shape[1])
        rest = np.ones(self.shape[0]) if self.weight is None else self.weight
        while rest.any():
            exponent = np.frexp(rest.max())[1] - 26
            digits = np.ldexp(np.floor(np.ldexp(rest, -exponent)), exponent)
            zeros += self._shown(digits) - self.total(self.of_row(digits) * self.kept)
            rest = rest - digits
        return zeros

    def _shown(self, weight: np.ndarray) -> np.ndarray:
        if self.keep is None or len(self.keep) == 1:
            return np.asarray(weight.sum() * (1 if self.keep is None else self.keep[0]))
        return np.asarray(np.einsum("r,rc->c", weight, self.keep))


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per column, the sums of w, w * d and w * d * d, where d = x * unit - shift; and
    the weight of its stored entries, without which it is known to be all zero."""

    X = batch.values

    def of_plain_rows(chunk: _Chunk) -> np.ndarray:
        sums, room = np.zeros((4, len(shift))), np.zeros(4 * len(shift) + 7)
        start = -room.ctypes.data % 64 // 8  # so that no column straddles two lines
        columns = room[start : start + sums.size].reshape(-1, 4)
        columns[:, 0] = shift
        values, indices = X.data[chunk.stored], X.indices[chunk.stored]
        if not compiled.kernels.stored_sums(values, indices, columns, sums):
            raise _damaged(X)
        return _with_zeros(sums, chunk.shape[0] - sums[0] - sums[3], shift)

    if unit is None and _is_plain(batch):
        return _reduce(batch, of_plain_rows, np.add, 8 * CHUNK)

    def summarize(chunk: _Chunk) -> np.ndarray:
        own, units = shift[chunk.span], None if unit is None else unit[chunk.span]
        entries = chunk.entries
        sums = np.zeros((4, len(own)))
        if entries.size:
            sums[:3] = _engine().shifted_sums(entries, own, units)
        return _with_zeros(sums, chunk.zeros(sums[0]), own)

    return _reduce(batch, summarize, np.add, CHUNK)


def _with_zeros(sums: np.ndarray, zeros: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Add the implicit zeros to the sums of the stored entries."""
    sums[3], pull = sums[0], zeros * shift
    sums[0] += zeros
    sums[1] -= pull
    sums[2] += pull * shift
    return sums


def _is_plain(batch: Batch) -> bool:
    """Whether this is unmarked CSR, which the kernels can read where it lies."""
    X = batch.values
    return (
        compiled.kernels is not None
        and X.format == "csr"
        and not batch.is_marked
        and X.data.dtype in (np.float32, np.float64)
        and X.indices.dtype in (np.int32, np.int64)
        and all(a.flags.c_contiguous and a.flags.aligned for a in (X.data, X.indices))
    )


def _damaged(X: Any) -> ValueError:
    return ValueError(
        f"Sparse X is damaged: it has an index outside its shape, {X.shape}."
    )


def extrema(batch: Batch) -> np.ndarray:
    """Per column, the weight, the minimum and the maximum."""

    def summarize(chunk: _Chunk) -> np.ndarray:
        entries = chunk.entries
        weight, low, high = np.repeat([[0], [np.inf], [-np.inf]], chunk.shape[1], 1)
        if entries.size:
            weight, low, high = _engine().extrema(entries)
        zeros = chunk.zeros(weight)
        zero = np.where(zeros > 0, 0.0, np.nan)
        return np.stack([weight + zeros, np.fmin(low, zero), np.fmax(high, zero)])

    return _reduce(batch, summarize, functools.partial(portable.widen, np), CHUNK)


@np.errstate(all="ignore")
def apply(
    batch: Batch, affine: Affine, output: Output, out: Any = None
) -> tuple[Any, bool]:
    """Map the stored entries, by a map whose origins are 0 and so keeps 0 at 0."""
    X, source, target = batch.values, affine.source, affine.target
    if out is None:
        data = np.empty(X.nnz, output.dtype)
        out = type(X)((data, X.indices[: X.nnz].copy(), X.indptr.copy()), shape=X.shape)
    steps = [
        (operation, row)
        for operation, row in zip(
            (np.multiply, np.divide) * 2,
            (source.unit, source.width, target.width, target.unit),
            strict=True,
        )
        if (row != 1).any()
    ]
    limit, beyond = largest(output.dtype, np.float64), False
    for start, stop in _cuts(X, CHUNK):
        chunk = _Chunk(batch, start, stop)
        y = chunk.values
        for operation, row in steps:
            y = operation(y, chunk.of_column(row[chunk.span]))
        beyond |= bool((np.abs(y) > limit).any())
        if affine.clip:
            y = y.clip(*affine.bounds)
        if not math.isnan(output.nan_fill):
            y = np.where(np.isnan(chunk.values), output.nan_fill, y)
        if chunk.keep is not None:
            y = np.where(chunk.kept, y, output.hidden_fill)
        out.data[chunk.stored] = rounded(np, y, output.dtype)
    return out, beyond


def _reduce(
    batch: Batch,
    summarize: Callable[[_Chunk], np.ndarray],
    combine: Callable[..., Any],
    size: int,
) -> np.ndarray:
    # A chunk costs time in proportion to its long side, so none holds fewer entries.
    X, by_rows = batch.values, batch.values.format == "csr"
    guarded = batch.keep is not None or batch.weight is not None
    cuts = _cuts(X, max(size, 16 * X.shape[1] if by_rows else X.shape[0] * guarded))

    @np.errstate(all="ignore")
    def run(cut: tuple[int, int]) -> np.ndarray:
        with single_threaded():
            return summarize(_Chunk(batch, *cut))

    parts = ordered_map(run, cuts, 1 if guarded else _THREADS)
    return fold(combine, parts) if by_rows else np.hstack(list(parts))


def _engine() -> "Engine":
    return cast("Engine", cells if compiled.kernels else Spread(lambda part: portable))


def _cuts(X: Any, entries: int) -> list[tuple[int, int]]:
    """Runs of rows (CSR) or columns (CSC) that each store about this many entries."""
    marks = np.arange(entries, X.nnz, entries, dtype=X.indptr.dtype)
    ends = {0, *np.searchsorted(X.indptr, marks).tolist(), len(X.indptr) - 1}
    return list(itertools.pairwise(sorted(ends)))
