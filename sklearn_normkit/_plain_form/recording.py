"""Runs a user's functions on symbols, to learn the formulas that they compute."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit._math.elementwise import Array
from sklearn_normkit._plain_form.formula import Formula, Recorder, Symbol
from sklearn_normkit.scalers import Strategy

_STATISTICS_OF = {"moments": ("mean", "std"), "extrema": ("min", "max")}

# Each is one made-up sample. None is round, where rounding could tip a floor over.
_TRIAL_VALUES = (-2.718, 0.3183, 1.414, 7.389, 314.2)


def record_function(
    function: Callable[..., Array] | None,
    keywords: Mapping[str, object] | None,
    width: int,
    column_names: np.ndarray | None,
) -> Formula:
    """Return the formula of an elementwise function of "x". None is the identity.

    The formula is compared with the function on made-up data with the ``width`` and the
    ``column_names`` of the fit, since code may treat symbols otherwise than numbers.
    """
    recorder = Recorder()
    x = recorder.input("x")
    if function is None:
        return recorder.finish([x])
    function = partial(function, **(keywords or {}))
    result = function(x)
    if not isinstance(result, Symbol):
        raise TypeError("its result is not an array that is computed from X")
    formula = recorder.finish([result])
    _check_same_results(formula, function, width, column_names)
    return formula


@np.errstate(all="ignore")
def _check_same_results(
    formula: Formula,
    function: Callable[[Array], Array],
    width: int,
    column_names: np.ndarray | None,
) -> None:
    """Raise unless a formula and its function agree on a few made-up samples."""
    # An array among the constants fixes the shape that a sample must have.
    shapes = [np.shape(constant.value) for constant in formula.constants]
    sample_shape = np.broadcast_shapes(*shapes) or (width,)
    X = np.array([np.full(sample_shape, value) for value in _TRIAL_VALUES])
    (from_formula,) = formula.evaluate(np, {"x": X}, like=X)

    trials = [X.copy()]
    pandas = sys.modules.get("pandas")
    if pandas is not None and column_names is not None and sample_shape == (width,):
        trials.append(pandas.DataFrame(X, columns=column_names, copy=True))
    for trial in trials:
        from_function = np.asarray(function(trial), np.float64)
        if from_function.shape != X.shape or not np.allclose(
            from_function, from_formula, equal_nan=True
        ):
            raise TypeError("it computes something else on numbers than on symbols")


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
