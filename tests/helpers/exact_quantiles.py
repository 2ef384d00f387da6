"""Expected quantiles, from NumPy and from exact arithmetic."""

from bisect import bisect_left, bisect_right
from fractions import Fraction
from itertools import accumulate

import numpy as np

from sklearn_normkit import Strategy


def by_the_rule(values, weights, q):
    """The mean of the step quantile function over q's stretch, in fractions."""
    pairs = zip(map(float, values), map(float, weights), strict=True)
    pairs = sorted((x, w) for x, w in pairs if w > 0 and x == x)
    if not pairs:
        return np.full(len(q), np.nan)
    # The step of the value at `index` lies between edges[index] and edges[index + 1].
    edges = [0, *accumulate(Fraction(w) for _, w in pairs)]
    unit = Fraction(min(1, *(w for _, w in pairs)))
    quantiles = []
    for level in q:
        start = Fraction(level) * (edges[-1] - unit)
        end = start + unit
        area = 0
        for index in range(bisect_right(edges, start) - 1, bisect_left(edges, end)):
            overlap = min(edges[index + 1], end) - max(edges[index], start)
            area += Fraction(pairs[index][0]) * overlap
        quantiles.append(float(area / unit))
    return np.array(quantiles)


def by_numpy(X, q, axis=1, keep=True, repeats=1):
    """``np.quantile`` per channel, of what is kept, with whole weights as repeats."""
    X = np.asarray(X, dtype=np.float64)
    counts = np.broadcast_to(repeats * (keep & ~np.isnan(X)), X.shape)
    if axis is None:
        X, counts, axis = X[None], counts[None], 0
    lines = zip(np.moveaxis(X, axis, 0), np.moveaxis(counts, axis, 0), strict=True)
    present = (x.ravel().repeat(count.ravel()) for x, count in lines)
    return np.transpose([np.quantile(x if len(x) else [np.nan], q) for x in present])


def rank_errors(ordered, estimates, q):
    """How far each q is from the shares of the values below and up to its estimate."""
    below, upto = (
        ordered.searchsorted(estimates, side) / len(ordered)
        for side in ("left", "right")
    )
    return np.maximum(0, np.maximum(below - q, q - upto))


def hard_channels(rng, n):
    """Data of n values each that is hard on a histogram, or on a summary."""
    z, rare = rng.standard_normal(n), rng.random(n) < 0.01
    return {
        "normal": z,
        "heavy tails": rng.standard_cauchy(n),
        "sorted": np.sort(z),
        "drifting": z + np.linspace(0, 50, n),
        "tied": (z * 5000).round(),
        "few values": z.round(),
        "half zeros": np.maximum(z, 0),
        "offset and outliers": np.where(rare, z * 1e12, 1e9 + z),
        "clusters": z + 1e4 * rng.integers(0, 5, n),
        "many magnitudes": np.exp(10 * z),
    }


class Levels(Strategy):
    """A user's strategy, which keeps the quantiles that it is shown."""

    summary = "quantiles"
    centers = False
    Q = (0, 1e-4, 0.005, 0.25, 0.5, 0.75, 0.9, 1)

    def center_and_divisor(self, stats):
        self.found_ = stats.quantile(self.Q)
        return 0.0, 1.0
