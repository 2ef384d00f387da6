"""Runs a user's functions on symbols, to learn the formulas that they compute."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit._math.elementwise import Array
from sklearn_normkit._plain_form.formula import Formula, Recorder, Symbol
from sklearn_normkit.scalers import Strategy

_STATISTICS_OF = {"moments": ("mean", "std"), "extrema": ("min", "max")}


def record_function(
    function: Callable[..., Array] | None, keywords: Mapping[str, object] | None
) -> Formula:
    """Return the formula of an elementwise function of "x". None is the identity."""
    recorder = Recorder()
    x = recorder.input("x")
    result = x if function is None else function(x, **(keywords or {}))
    if not isinstance(result, Symbol):
        raise TypeError("its result is not an array that is computed from X")
    return recorder.finish([result])


def record_center_and_divisor(strategy: Strategy) -> Formula:
    """Return the formula of a strategy's own ``center_and_divisor``."""
    recorder = Recorder()

    def quantile(q: ArrayLike) -> Symbol | list[Symbol]:
        levels = np.asarray(q, np.float64)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"A quantile must be from 0 to 1, got {q!r}.")
        if levels.ndim == 0:
            return recorder.input(float(levels))
        return [recorder.input(float(level)) for level in levels]

    stats = SimpleNamespace(weight=recorder.input("weight"))
    if strategy.summary == "quantiles":
        stats.quantile = quantile
    for name in _STATISTICS_OF.get(strategy.summary, ()):
        setattr(stats, name, recorder.input(name))
    center, divisor = strategy.center_and_divisor(stats)
    return recorder.finish([center, divisor])
