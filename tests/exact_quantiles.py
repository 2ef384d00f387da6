"""Expected quantiles, from NumPy and from exact arithmetic."""

from fractions import Fraction

import numpy as np


def by_the_rule(values, weights, q):
    """The mean of the step quantile function over q's stretch, in fractions."""
    pairs = zip(map(float, values), map(float, weights), strict=True)
    pairs = sorted((Fraction(x), Fraction(w)) for x, w in pairs if w > 0 and x == x)
    if not pairs:
        return np.full(len(q), np.nan)
    total, unit = sum(w for _, w in pairs), min(1, *(w for _, w in pairs))
    found = []
    for level in q:
        start, mean, seen = Fraction(level) * (total - unit), 0, 0
        for x, w in pairs:
            mean += x * max(0, min(seen + w, start + unit) - max(seen, start)) / unit
            seen += w
        found.append(float(mean))
    return np.array(found)


def by_numpy(X, q, axis=1, keep=True, repeats=1):
    """``np.quantile`` per channel, of what is kept, with whole weights as repeats."""
    X = np.asarray(X, dtype=np.float64)
    counts = np.broadcast_to(repeats * (keep & ~np.isnan(X)), X.shape)
    if axis is None:
        X, counts, axis = X[None], counts[None], 0
    lines = zip(np.moveaxis(X, axis, 0), np.moveaxis(counts, axis, 0), strict=True)
    present = (x.ravel().repeat(count.ravel()) for x, count in lines)
    return np.transpose([np.quantile(x if len(x) else [np.nan], q) for x in present])


def rank_errors(values, estimates, q, weights=None):
    """How far each q is from the shares of the weight below and up to its estimate."""
    order = np.argsort(values)
    weights = np.ones(len(values)) if weights is None else weights[order]
    shares = np.append(0, weights.cumsum()) / weights.sum()
    below, upto = (
        shares[values[order].searchsorted(estimates, side)]
        for side in ("left", "right")
    )
    return np.maximum(0, np.maximum(below - q, q - upto))
