"""The standard normal distribution, restricted to a band."""

import math
from functools import lru_cache, partial

import numpy as np

from sklearn_normkit.initializers._sampling import Source


def draw_truncated(source: Source, size: int, lower: float, upper: float) -> np.ndarray:
    """Exact draws by rejection; over a quarter are accepted, whatever the band."""
    if -lower > upper:
        return -draw_truncated(source, size, -upper, -lower)
    mass = (math.erf(upper / math.sqrt(2)) - math.erf(lower / math.sqrt(2))) / 2
    proposal = _propose_normal if mass > 0.3 else _propose_exponential
    propose = partial(proposal, source, lower, upper)
    values, rejected = propose(size)
    pending = np.flatnonzero(rejected)
    while pending.size:
        # A surplus saves rounds, each of which costs more than a few hundred draws.
        spare, rejected = propose(pending.size + pending.size // 8 + 4)
        spare = spare[~rejected][: pending.size]
        values[pending[: spare.size]] = spare
        pending = pending[spare.size :]
    return values


def _propose_normal(
    source: Source, lower: float, upper: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    values = source.normal(size)
    return values, (values < lower) | (values > upper)


def _propose_exponential(
    source: Source, lower: float, upper: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    # After Robert (1995), with the exponential cut to the band so that a narrow one
    # costs no more than a tail. For any rate, the normal density over the proposal's
    # is proportional to exp(-(x - rate)**2 / 2).
    rate = max(lower, 1.0)
    covered = math.expm1(-rate * (upper - lower))
    values = lower - np.log1p(covered * source.uniform(size)) / rate
    return values, source.uniform(size) > np.exp(-((values - rate) ** 2) / 2)


@lru_cache(maxsize=64)
def truncated_std(lower: float, upper: float) -> float:
    """The standard deviation within the band.

    The closed form cancels to nothing in a tail or a narrow band, so this integrates,
    around the mode and as far as the density exceeds exp(-50) of its peak.
    """
    if -lower > upper:
        lower, upper = -upper, -lower
    mode = max(lower, 0.0)
    reach = 50 / max(mode, 5.0)
    start, end = max(lower - mode, -reach), min(upper - mode, reach)
    nodes, weights = np.polynomial.legendre.leggauss(64)
    offsets = start + (end - start) * (nodes + 1) / 2
    weights = weights * np.exp(-offsets * (offsets / 2 + mode))
    deviations = nodes - np.average(nodes, weights=weights)
    return (end - start) / 2 * math.sqrt(np.average(deviations**2, weights=weights))
