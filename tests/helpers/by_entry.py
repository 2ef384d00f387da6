"""Expected centers and divisors for any kept axes, channel by channel in NumPy."""

import numpy as np

from reference import RULES


def expected_by_entry(kind, X, axes, keep=True, weight=1.0):
    """The center and the divisor, as arrays that broadcast to X."""
    X = np.asarray(X, dtype=np.float64)
    kept = [] if axes is None else np.atleast_1d(axes) % X.ndim
    weight = np.broadcast_to(weight * (keep & ~np.isnan(X)), X.shape)
    shape = [n if axis in kept else 1 for axis, n in enumerate(X.shape)]
    center, divisor = np.empty(shape), np.empty(shape)
    for index in np.ndindex(*shape):
        box = tuple(i if axis in kept else slice(None) for axis, i in enumerate(index))
        x, w = X[box], weight[box]
        center[index], divisor[index] = RULES[kind](x[w > 0], w[w > 0])
    return center, np.where(divisor == 0, 1.0, divisor)
