"""The engine for CSR and CSC matrices, whose implicit zeros count as data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._engines import portable
from sklearn_normkit._engines.batch import Batch, Output, fold
from sklearn_normkit._math import Affine

# Stored entries per chunk.
CHUNK = 1 << 17


class _Chunk(NamedTuple):
    """Stored entries grouped by column, and the weight of each column's zeros."""

    values: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    zeros: np.ndarray

    def per_column(self, ufunc: np.ufunc, terms: np.ndarray, empty: float) -> Any:
        result = np.full(len(self.starts) - 1, empty)
        filled = np.diff(self.starts) > 0
        result[filled] = ufunc.reduceat(terms, self.starts[:-1][filled])
        return result


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per column, the sums of w, w * d and w * d * d, where d = x * unit - shift."""

    def summarize(chunk: _Chunk) -> np.ndarray:
        lengths, w = np.diff(chunk.starts), chunk.weights
        x = chunk.values if unit is None else chunk.values * np.repeat(unit, lengths)
        d = np.where(w > 0, x - np.repeat(shift, lengths), 0.0)
        stored = [
            chunk.per_column(np.add, terms, 0.0) for terms in (w, w * d, w * d * d)
        ]
        pull = -chunk.zeros * shift
        return np.stack(stored) + np.stack([chunk.zeros, pull, -pull * shift])

    return fold(np.add, map(summarize, _chunks(batch)))


def extrema(batch: Batch) -> np.ndarray:
    """Per column, the weight, the minimum and the maximum."""

    def summarize(chunk: _Chunk) -> np.ndarray:
        x = np.where(chunk.weights > 0, chunk.values, np.nan)
        zero = np.where(chunk.zeros > 0, 0.0, np.nan)
        low = np.fmin(chunk.per_column(np.fmin, x, np.nan), zero)
        high = np.fmax(chunk.per_column(np.fmax, x, np.nan), zero)
        weight = chunk.per_column(np.add, chunk.weights, 0.0) + chunk.zeros
        return np.stack([weight, np.fmin(low, np.inf), np.fmax(high, -np.inf)])

    return fold(lambda a, b: portable.widen(np, a, b), map(summarize, _chunks(batch)))


def apply(
    batch: Batch, affine: Affine, output: Output, out: Any = None
) -> tuple[Any, bool]:
    """Map the stored entries of a CSR matrix, by a map that keeps 0 at 0."""
    X = batch.values
    if out is None:
        data = np.empty(X.nnz, output.dtype)
        out = type(X)((data, X.indices[: X.nnz].copy(), X.indptr.copy()), shape=X.shape)
    beyond = False
    step = CHUNK // 8  # each entry brings its column's eight parameters
    for start in range(0, X.nnz, step):
        part = slice(start, min(start + step, X.nnz))
        columns, keep = X.indices[part], None
        if batch.keep is not None:
            rows = np.searchsorted(X.indptr, np.arange(part.start, part.stop), "right")
            keep = np.broadcast_to(batch.keep, X.shape)[rows - 1, columns][None]
        entries = Batch(X.data[None, part], 1, keep)
        values, too_large = portable.apply(entries, affine.take(columns), output)
        out.data[part] = values[0]
        beyond |= too_large
    return out, beyond


def _chunks(batch: Batch) -> Iterator[_Chunk]:
    X = batch.values
    # Each chunk costs time in proportion to the columns, so none is shorter than that.
    count = -(-X.nnz // max(CHUNK, 4 * X.shape[1])) if X.format == "csr" else 1
    step = -(-X.shape[0] // max(count, 1))
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        part = (X if step == X.shape[0] else X[rows]).tocsc()
        keep = (
            None if batch.keep is None else np.broadcast_to(batch.keep, X.shape)[rows]
        )
        weight = None
        if batch.weight is not None:
            weight = batch.weight[rows, 0].astype(np.float64) / batch.weight_unit
        yield _chunk(part, keep, weight)


def _chunk(X: Any, keep: np.ndarray | None, weight: np.ndarray | None) -> _Chunk:
    rows, lengths = X.indices[: X.nnz], np.diff(X.indptr)
    values = X.data[: X.nnz].astype(np.float64)
    if keep is None and weight is None:
        return _Chunk(values, 1.0 * (values == values), X.indptr, X.shape[0] - lengths)

    weight = np.ones(X.shape[0]) if weight is None else weight
    columns = np.repeat(np.arange(X.shape[1]), lengths)
    kept = 1.0 if keep is None else keep[rows, columns] != 0
    # The zeros weigh what the stored entries do not. That difference must be exactly 0
    # for a full column, so it is taken 26 bits at a time, in which sums are exact.
    zeros, rest = np.zeros(X.shape[1]), weight
    while rest.any():
        exponent = np.frexp(rest.max())[1] - 26
        digits = np.ldexp(np.floor(np.ldexp(rest, -exponent)), exponent)
        total = digits.sum() if keep is None else np.einsum("r,rc->c", digits, keep)
        zeros += total - np.bincount(columns, digits[rows] * kept, X.shape[1])
        rest = rest - digits
    return _Chunk(values, weight[rows] * kept * (values == values), X.indptr, zeros)
