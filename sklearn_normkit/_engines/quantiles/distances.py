"""The median distance from a center, among the values that differ from it.

This is the spread of a channel so full of one value that its percentiles are equal.
Centers come as a ``Centers``, in which NaN marks a channel that is not asked about.
"""

import numpy as np

from sklearn_normkit._engines.quantiles import passes
from sklearn_normkit._engines.quantiles.knots import BELOW, OWN, VALUE
from sklearn_normkit._engines.quantiles.passes import Rereading
from sklearn_normkit._engines.quantiles.reader import Centers
from sklearn_normkit._engines.quantiles.summary import Quantiles
from sklearn_normkit._math.ranks import segment_quantiles

_MEDIAN = np.array([0.5])


def of_summary(
    summary: Quantiles, centers: Centers, data: Rereading | None
) -> np.ndarray:
    """For each channel; NaN if no value differs. It is exact where the summary holds
    every value, or if the ``data`` can be read again."""
    asked = np.flatnonzero(~np.isnan(centers.value))
    knots, found = summary.knots[asked], np.full(len(summary.weight), np.nan)
    # The weight that the summary dropped between two knots is put halfway.
    value, own, below = knots[:, VALUE], knots[:, OWN], knots[:, BELOW]
    halfway = value[:, :-1] / 2 + value[:, 1:] / 2
    dropped = np.maximum(np.diff(below) - own[:, :-1], 0)
    dropped *= summary.slack[asked, None] > 0
    values = np.hstack([value, halfway])
    weights = np.hstack([own, dropped])
    found[asked] = _of_rows(values, centers.take(asked), weights)

    inexact = ~np.isnan(found) & (summary.slack > 0)
    if data is not None and inexact.any():
        centers = centers._replace(value=np.where(inexact, centers.value, np.nan))
        distances = passes.summarize_distances(data, centers)
        found[inexact] = passes.exact(data, distances, _MEDIAN, centers)[0, inexact]
    return found


def of_values(values: np.ndarray, centers: Centers) -> np.ndarray:
    """The same for channels that are the rows of ``values``, where NaN is absent."""
    asked = np.flatnonzero(~np.isnan(centers.value))
    found = np.full(len(values), np.nan)
    found[asked] = _of_rows(values[asked], centers.take(asked), None)
    return found


def _of_rows(
    values: np.ndarray, centers: Centers, weights: np.ndarray | None
) -> np.ndarray:
    distances = centers.distances(values[None].astype(np.float64))[0]
    order = np.argsort(distances, axis=1)
    distances = np.take_along_axis(distances, order, axis=1)
    counted = np.isfinite(distances)
    if weights is not None:
        weights = np.take_along_axis(weights, order, axis=1)[counted]
    counts = counted.sum(axis=1)
    starts = counts.cumsum() - counts
    return np.asarray(
        segment_quantiles(distances[counted], starts, _MEDIAN, weights)[0]
    )
