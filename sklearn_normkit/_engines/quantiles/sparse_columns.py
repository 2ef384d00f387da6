"""A sparse matrix as small dense batches that have the same quantiles."""

from collections.abc import Iterator

import numpy as np

from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math.ranks import rank_unit

# Entries in one dense batch, unless a single column stores more.
BLOCK = 1 << 17


def dense_batches(batch: Batch) -> Iterator[Batch]:
    """A run of columns at a time: each a row of its stored values, after two zeros that
    carry the weight of all the implicit ones."""
    height, width = batch.values.shape
    weight = None if batch.weight is None else batch.weight[:, 0].astype(np.float64)
    keep = np.ones((1, 1), bool) if batch.keep is None else batch.keep
    by_entry = min(keep.shape) > 1
    if len(keep) > 1 and not by_entry:
        weight = (keep[:, 0] != 0) * (1.0 if weight is None else weight)
    rows = _Rows(weight) if weight is not None and not by_entry else None
    shown = np.broadcast_to(keep, (height, width))
    for span, columns in _runs(batch.values, 1 if by_entry else BLOCK // 2):
        lengths = np.diff(columns.indptr)
        stored = np.arange(lengths.max()) < lengths[:, None]
        values, weights = np.zeros((2, len(lengths), 2 + lengths.max()))
        values[:, 2:][stored] = columns.data
        if by_entry:
            rows = _Rows(
                (shown[:, span.start] != 0) * (1.0 if weight is None else weight)
            )
        if rows is None:
            weights[:, 1], weights[:, 2:] = height - lengths, stored
        else:
            weights[:, 2:][stored] = rows.weight[columns.indices]
            weights[:, :2] = rows.not_among(columns.indices, stored).T
        if len(keep) == 1:
            weights *= shown[0, span, None] != 0
        yield Batch(values, 0, weight=weights, has_zero_weight=True)


class _Rows:
    """The weight of each row, in a form that says quickly what a column leaves out."""

    def __init__(self, weight: np.ndarray) -> None:
        order = np.argsort(weight)[np.count_nonzero(weight == 0) :]
        self.weight, self._rising = weight, np.append(weight[order], 0.0)
        self._place = np.full(len(weight), len(weight))
        self._place[order] = np.arange(len(order))
        # In this unit equal weights are ones, whose sums are exact.
        self._unit = float(rank_unit(self._rising[0], weight.max())) or 1.0
        self._total = (weight / self._unit).sum()

    def not_among(self, indices: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """Of the rows that each column does not store, the least positive weight,
        which the rule for quantiles asks for, and the sum of the others."""
        place: np.ndarray = np.full(stored.shape, len(self.weight))
        weight = np.zeros(stored.shape)
        place[stored] = self._place[indices]
        weight[stored] = self.weight[indices] / self._unit
        place.sort()
        lightest = self._rising[(place == np.arange(place.shape[1])).sum(axis=1)]
        others = (self._total - weight.sum(axis=1) - lightest / self._unit) * self._unit
        left = len(self._rising) - 1 - (place < len(self.weight)).sum(axis=1)
        return np.array([lightest, np.where(left > 1, np.fmax(others, lightest), 0.0)])


def _runs(X: Array, most: int) -> Iterator[tuple[slice, Array]]:
    """Up to ``most`` columns at a time, as CSC, which fill a block once padded."""
    if X.format == "csc":
        lengths = np.diff(X.indptr)
    else:
        lengths = np.zeros(X.shape[1], np.intp)
        np.add.at(lengths, X.indices[: X.nnz], 1)
    # Cutting columns out of CSR reads all of it, so that is done 64 times at most.
    marks, start = np.arange(0, X.nnz, max(BLOCK, X.nnz // 64))[1:], 0
    for end in [*lengths.cumsum().searchsorted(marks).tolist(), X.shape[1]]:
        first, columns = start, X[:, start:end].tocsc()
        while start < end:
            longest = np.maximum.accumulate(lengths[start:end][:most]) + 2
            sizes = longest * np.arange(1, len(longest) + 1)
            stop = start + max(int(sizes.searchsorted(BLOCK)), 1)
            yield slice(start, stop), columns[:, start - first : stop - first]
            start = stop
