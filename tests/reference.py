"""Expected values, from exact arithmetic and from plain NumPy."""

import math
from fractions import Fraction

import numpy as np

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy

SCALERS = [StandardizeStrategy, MinMaxStrategy]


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
    if isinstance(scaler, StandardizeStrategy):
        return np.stack([scaler.n_samples_seen_, scaler.mean_, scaler.var_])
    return np.stack([scaler.n_samples_seen_, scaler.data_min_, scaler.data_max_])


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
            mean = np.average(x, weights=v)
            rows.append([v.sum(), mean, np.average((x - mean) ** 2, weights=v)])
        else:
            rows.append([v.sum(), x.min(), x.max()])
    return np.transpose(rows)


def expected_transform(kind, X, stats, axis=1):
    X = np.asarray(X, dtype=np.float64)
    shape = [1] * X.ndim
    shape[axis or 0] = -1
    _, a, b = (row.reshape(shape) for row in stats)
    with np.errstate(all="ignore"):
        return (X - a) / (np.sqrt(b) if kind is StandardizeStrategy else b - a)
