"""The engine for CSR and CSC matrices, whose implicit zeros count as data."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_normkit._engines import portable
from sklearn_normkit._engines.batch import Batch, Output, fold
from sklearn_normkit._engines.rounding import largest, rounded
from sklearn_normkit._math import Affine

# Stored entries per chunk; and rows, which bounds the error of a running sum.
CHUNK = 1 << 17
_ROWS = 4096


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
        self.lengths: np.ndarray = np.diff(X.indptr[start : stop + 1])
        self.indices = X.indices[self.stored].astype(np.intp)
        self.values = X.data[self.stored].astype(np.float64, copy=False)
        box = (major, slice(None)) if self.by_rows else (slice(None), major)
        self.keep = None if batch.keep is None else batch.part(batch.keep, box) != 0
        self.weight = None if batch.weight is None else batch.weight_in(box)[:, 0]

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

    def weights(self) -> Any:
        """Each entry's weight, which is 0 if it is absent; None if all are 1."""
        present = self.values == self.values
        if self.keep is not None:
            present &= self.kept
        if self.weight is not None:
            return self.of_row(self.weight) * present
        return None if present.all() else present.astype(np.float64)

    def total(self, terms: np.ndarray | None) -> np.ndarray:
        """The sum of ``terms`` in each column, or without any the number of entries."""
        if self.by_rows:
            result = np.bincount(self.indices, terms, self.shape[1])
            if terms is not None and self.shape[0] > 2 * _ROWS:
                columns, entries, starts = self._crowded
                result[columns] = np.add.reduceat(terms[entries], starts)
            return result
        if terms is None:
            return self.lengths
        result, filled = np.zeros(self.shape[1]), self.lengths > 0
        result[filled] = np.add.reduceat(
            terms, (self.lengths.cumsum() - self.lengths)[filled]
        )
        return result

    @functools.cached_property
    def _crowded(self) -> tuple[np.ndarray, ...]:
        """The columns too full for a running sum, their entries in order, and where
        each one's begin: ``reduceat`` adds those in a tree."""
        counts = self.total(None)
        crowded = counts > _ROWS
        entries = np.flatnonzero(crowded[self.indices])
        entries = entries[np.argsort(self.indices[entries], kind="stable")]
        return (
            np.flatnonzero(crowded),
            entries,
            counts[crowded].cumsum() - counts[crowded],
        )

    def zeros(self) -> np.ndarray:
        """The weight of each column's implicit zeros: all that is not stored."""
        if self.keep is None and self.weight is None:
            return np.asarray(self.shape[0] - self.total(None))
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
    """Per column, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    centered = not shift.any()

    def summarize(chunk: _Chunk) -> np.ndarray:
        d, w, own = chunk.values, chunk.weights(), shift[chunk.span]
        if unit is not None:
            d = d * chunk.of_column(unit[chunk.span])
        if not centered:
            d = d - chunk.of_column(own)
        if w is not None:
            d = np.where(w > 0, d, 0.0)
        terms = d if w is None else w * d
        first, second = chunk.total(terms), chunk.total(terms * d)
        if centered and chunk.keep is None and (w is None or w.all()):
            count = chunk.shape[0] if chunk.weight is None else chunk.weight.sum()
            return np.stack([np.full(len(own), count), first, second], dtype=float)
        zeros = chunk.zeros()
        pull = zeros * own
        return np.stack([chunk.total(w) + zeros, first - pull, second + pull * own])

    return _reduce(batch, summarize, np.add)


def extrema(batch: Batch) -> np.ndarray:
    """Per column, the weight, the minimum and the maximum."""

    def summarize(chunk: _Chunk) -> np.ndarray:
        w, zeros = chunk.weights(), chunk.zeros()
        x = chunk.values if w is None else np.where(w > 0, chunk.values, np.nan)
        columns = chunk.of_column(np.arange(len(zeros)))
        low, high = np.where(zeros > 0, 0.0, [[np.inf], [-np.inf]])
        np.fmin.at(low, columns, x)
        np.fmax.at(high, columns, x)
        return np.stack([chunk.total(w) + zeros, low, high])

    return _reduce(batch, summarize, functools.partial(portable.widen, np))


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
    batch: Batch, summarize: Callable[[_Chunk], np.ndarray], combine: Callable[..., Any]
) -> np.ndarray:
    # A chunk costs time in proportion to its long side, so none holds fewer entries.
    X = batch.values
    if X.format == "csc":
        guarded = batch.keep is not None or batch.weight is not None
        cuts = _cuts(X, max(CHUNK, X.shape[0] * guarded))
        return np.hstack([summarize(_Chunk(batch, *cut)) for cut in cuts])
    cuts = _cuts(X, max(min(CHUNK, _ROWS * X.nnz // X.shape[0]), 2 * X.shape[1]))
    return fold(combine, (summarize(_Chunk(batch, *cut)) for cut in cuts))


def _cuts(X: Any, entries: int) -> list[tuple[int, int]]:
    """Runs of rows (CSR) or columns (CSC) that each store about this many entries."""
    marks = np.arange(entries, X.nnz, entries, dtype=X.indptr.dtype)
    ends = {0, *np.searchsorted(X.indptr, marks).tolist(), len(X.indptr) - 1}
    return list(itertools.pairwise(sorted(ends)))
