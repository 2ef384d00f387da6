"""A sparse matrix as small dense batches that have the same quantiles."""

from collections.abc import Iterator

import numpy as np

from sklearn_normkit._engines.batch import Batch

# Entries in one dense batch, unless a single column stores more.
BLOCK = 1 << 17


def dense_batches(batch: Batch) -> Iterator[Batch]:
    """A run of columns at a time: each a row of its stored values, after two zeros that
    carry the weight of all the implicit ones."""
    X, start = batch.values, 0
    lengths = np.diff(X.indptr) if X.format == "csc" else _column_lengths(X)
    # Cutting columns out of CSR reads all of it, so that is done 64 times at most.
    marks = np.arange(0, X.nnz, max(BLOCK, X.nnz // 64))[1:]
    for end in [*lengths.cumsum().searchsorted(marks).tolist(), X.shape[1]]:
        first, columns = start, X[:, start:end].tocsc()
        while start < end:
            longest = np.maximum.accumulate(lengths[start:end][: BLOCK // 2]) + 2
            sizes = longest * np.arange(1, len(longest) + 1)
            stop = start + max(int(sizes.searchsorted(BLOCK)), 1)
            yield _dense(batch, columns[:, start - first : stop - first], start)
            start = stop


def _column_lengths(X) -> np.ndarray:  # type: ignore[no-untyped-def]
    lengths = np.zeros(X.shape[1], np.intp)
    np.add.at(lengths, X.indices[: X.nnz], 1)
    return lengths


def _dense(batch: Batch, columns, start: int) -> Batch:  # type: ignore[no-untyped-def]
    lengths = np.diff(columns.indptr)
    stored = np.arange(lengths.max()) < lengths[:, None]
    values, weight = np.zeros((2, len(lengths), 2 + lengths.max()))
    values[:, 2:][stored] = columns.data
    if batch.keep is None and batch.weight is None:
        weight[:, 1], weight[:, 2:] = columns.shape[0] - lengths, stored
        return Batch(values, 0, weight=weight, has_zero_weight=True)
    for at, length in enumerate(lengths):
        box = (slice(None), slice(start + at, start + at + 1))
        rows = np.ones(columns.shape[0])
        if batch.weight is not None:
            rows *= batch.part(batch.weight, box)[:, 0]
        if batch.keep is not None:
            rows *= batch.part(batch.keep, box)[:, 0] != 0
        own = columns.indices[columns.indptr[at] : columns.indptr[at + 1]]
        weight[at, 2 : 2 + length], rows[own] = rows[own], 0
        # The lightest zero stands alone, since the rule asks for the least weight.
        if len(zeros := rows[rows > 0]):
            lightest = zeros.min()
            weight[at, :2] = lightest, ((zeros / lightest).sum() - 1) * lightest
    return Batch(values, 0, weight=weight, has_zero_weight=True)
