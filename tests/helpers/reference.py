"""Expected values, from exact arithmetic and from plain NumPy."""

import itertools
import math
from fractions import Fraction

import numpy as np

from sklearn_normkit import (
    MaxAbsStrategy,
    MinMaxStrategy,
    RobustStrategy,
    StandardizeStrategy,
)

from exact_quantiles import by_the_rule
from own_strategy import MidRange

SCALERS = [StandardizeStrategy, MinMaxStrategy]
"""One for each of the compiled passes. They also have ``from_stats``."""

# The center and the divisor of each strategy, from present values and their weights.
RULES = {
    StandardizeStrategy: lambda x, w: (
        _mean(x, w),
        _mean((x - _mean(x, w)) ** 2, w) ** 0.5,
    ),
    MinMaxStrategy: lambda x, w: (x.min(), np.ptp(x)),
    MaxAbsStrategy: lambda x, w: (0.0, np.abs(x).max()),
    RobustStrategy: lambda x, w: (
        by_the_rule(x, w, [0.5])[0],
        np.ptp(by_the_rule(x, w, [0.25, 0.75])),
    ),
    MidRange: lambda x, w: ((x.min() + x.max()) / 2, np.ptp(x) / 2),
}
STRATEGIES = list(RULES)


def _mean(x, w):
    return np.average(x, weights=w)


def column(*values, dtype=np.float64):
    return np.array(values, dtype=dtype)[:, None]


def exact_moments(values, weights=None):
    """The mean as a Fraction, and the standard deviation to 18 digits as one."""
    values = [Fraction(float(value)) for value in values]
    weights = [1] * len(values) if weights is None else [Fraction(w) for w in weights]
    pairs, total = list(zip(values, weights, strict=True)), sum(weights)
    mean = sum(w * x for x, w in pairs) / total
    variance = sum(w * (x - mean) ** 2 for x, w in pairs) / total
    top, bottom = variance.numerator, variance.denominator
    return mean, Fraction(math.isqrt(top * bottom << 128), bottom << 64)


def statistics(scaler):
    """What a scaler has learned, as a (3, channels) array."""
    names = {
        StandardizeStrategy: ("mean_", "var_"),
        MinMaxStrategy: ("data_min_", "data_max_"),
    }.get(type(scaler), ("center_", "divisor_"))
    return np.stack([getattr(scaler, name) for name in ("n_samples_seen_", *names)])


def expected_statistics(kind, X, axis=1, keep=True, weight=None):
    """The same from NumPy, over the entries that are kept and not NaN."""
    X = np.asarray(X, dtype=np.float64)
    weight = np.ones(len(X)) if weight is None else np.asarray(weight, dtype=np.float64)
    w = weight.reshape(-1, *[1] * (X.ndim - 1)) * (keep & ~np.isnan(X))
    if axis is None:
        X, w, axis = X[:, None], w[:, None], 1
    rows = []
    for x, v in zip(np.moveaxis(X, axis, 0), np.moveaxis(w, axis, 0), strict=True):
        x, v = x[v > 0], v[v > 0]
        if kind is StandardizeStrategy:
            mean = _mean(x, v)
            rows.append([v.sum(), mean, _mean((x - mean) ** 2, v)])
        elif kind is MinMaxStrategy:
            rows.append([v.sum(), x.min(), x.max()])
        else:
            center, divisor = RULES[kind](x, v)
            rows.append([v.sum(), center, divisor or 1.0])
    return np.transpose(rows)


def expected_transform(kind, X, stats, axis=1):
    X = np.asarray(X, dtype=np.float64)
    shape = [1] * X.ndim
    shape[axis or 0] = -1
    _, a, b = (row.reshape(shape) for row in stats)
    with np.errstate(all="ignore"):
        if kind is StandardizeStrategy:
            b = np.sqrt(b)
        return (X - a) / (b - a if kind is MinMaxStrategy else b)


def scaled_by_group(kind, X, keys, axis=1, keep=True, weight=None):
    """Each group's rows by their own statistics, with 0 for what is hidden."""
    X, keep = np.asarray(X, np.float64), np.broadcast_to(keep, np.shape(X))
    weight = np.ones(len(X)) if weight is None else weight
    kept = () if axis is None else np.atleast_1d(axis)
    front = range(1, len(kept) + 1)
    result = np.zeros(X.shape)
    x, shown, out = (np.moveaxis(a, kept, front) for a in (X, keep, result))
    for key, channel in itertools.product(
        set(keys), np.ndindex(x.shape[1 : len(kept) + 1])
    ):
        at = (np.asarray(keys) == key, *channel)
        w = (weight[at[0]] * (shown[at] & ~np.isnan(x[at])).T).T
        center, divisor = RULES[kind](x[at][w > 0], w[w > 0])
        out[at] = np.where(shown[at], (x[at] - center) / (divisor or 1), 0)
    return result
