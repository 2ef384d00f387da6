"""Initializers that draw every weight from one distribution, whatever the fans."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sklearn_normkit._sklearn import Interval, StrOptions
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._request import Request, Writer
from sklearn_normkit.initializers._sampling import Source
from sklearn_normkit.initializers._streams import ClstmRandom
from sklearn_normkit.initializers._truncated import truncated_std


class Normal(Initializer):
    """Weights from the normal distribution ``N(mean, std**2)``.

    This is DJL's ``NormalInitializer``. torch's ``normal_`` and Keras's
    ``RandomNormal`` take the mean first, and default to a std of 1 and 0.05.

    Parameters
    ----------
    std : float, default=0.01
        The standard deviation.
    mean : float, default=0
        The mean.

    Examples
    --------
    >>> from sklearn_normkit import Normal
    >>> Normal(0.5)(3, random_state=0).round(3)
    array([0.882, 0.2  , 0.489])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "std": NOT_NEGATIVE,
        "mean": FINITE,
    }

    def __init__(self, std: float = 0.01, *, mean: float = 0) -> None:
        self.std = std
        self.mean = mean

    def _plan(self, request: Request) -> Writer:
        return request.normal(float(self.mean), float(self.std))


class Uniform(Initializer):
    """Weights spread evenly between ``low`` and ``high``.

    The default range is that of DJL's ``UniformInitializer``. torch's ``uniform_``
    defaults to (0, 1), and Keras's ``RandomUniform`` to (-0.05, 0.05).

    Parameters
    ----------
    low : float, default=-0.07
        The lower bound.
    high : float, default=0.07
        The upper bound.

    Examples
    --------
    >>> from sklearn_normkit import Uniform
    >>> Uniform(-1, 1)(3, random_state=0).round(3)
    array([0.098, 0.43 , 0.206])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {"low": FINITE, "high": FINITE}

    def __init__(self, low: float = -0.07, high: float = 0.07) -> None:
        self.low = low
        self.high = high

    def _plan(self, request: Request) -> Writer:
        return request.uniform(*_ordered_bounds(self, "low", "high"))


class TruncatedNormal(Initializer):
    """Weights ``mean + std * z``, with z standard normal between two bounds.

    The defaults are those of DJL's ``TruncatedNormalInitializer``. Cutting at two
    standard deviations leaves a real one of ``0.8796 * std``, as in Keras, whose
    default std is 0.05. The bounds count in ``std``, whereas those of torch's
    ``trunc_normal_`` are absolute, so that its defaults cut nothing from a small std.

    Parameters
    ----------
    std : float, default=0.01
        The standard deviation before the cut.
    mean : float, default=0
        The mean before the cut.
    lower : float, default=-2
        The lower bound of z. It may be ``-inf``, or far in a tail.
    upper : float, default=2
        The upper bound of z. It may be ``inf``, or far in a tail.
    correct_variance : bool, default=False
        Whether to stretch the distribution about ``mean``, bounds included, so that
        the weights have the standard deviation ``std``.

    References
    ----------
    Robert, "Simulation of truncated normal variables", 1995.

    Examples
    --------
    >>> from sklearn_normkit import TruncatedNormal
    >>> W = TruncatedNormal(0.03)((200, 200), random_state=0)
    >>> print(f"{abs(W).max():.3f} {W.std():.3f}")
    0.060 0.026
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "std": NOT_NEGATIVE,
        "mean": FINITE,
        "lower": [Interval(Real, -np.inf, np.inf, closed="both")],
        "upper": [Interval(Real, -np.inf, np.inf, closed="both")],
        "correct_variance": ["boolean"],
    }

    def __init__(
        self,
        std: float = 0.01,
        *,
        mean: float = 0,
        lower: float = -2,
        upper: float = 2,
        correct_variance: bool = False,
    ) -> None:
        self.std = std
        self.mean = mean
        self.lower = lower
        self.upper = upper
        self.correct_variance = correct_variance

    def _plan(self, request: Request) -> Writer:
        lower, upper = _ordered_bounds(self, "lower", "upper")
        std = float(self.std)
        if self.correct_variance:
            spread = truncated_std(lower, upper)
            if spread == 0:
                raise ValueError(
                    f"The band from lower={lower} to upper={upper} is too narrow for "
                    "correct_variance to stretch. Widen it."
                )
            std /= spread
        return request.truncated_normal(float(self.mean), std, lower, upper)


# For each uniform mode, the width of its range and where it starts, in scales.
_CLSTM_RANGES = {"unif": (2, -1), "negbiased": (3, -2), "pos": (1, 0), "neg": (-1, 0)}


class ClstmInit(Initializer):
    """Weights as the ``rinit`` function of the clstm library draws them.

    With u uniform on [0, 1), z standard normal and s the scale, a weight is ``offset``
    plus:

    =============  ===========
    ``unif``       ``2su - s``
    ``negbiased``  ``3su - 2s``
    ``pos``        ``su``
    ``neg``        ``-su``
    ``normal``     ``sz``
    =============  ===========

    With ``random_state=ClstmRandom()`` the values are clstm's own: z then has
    variance 4, and in float32 the parameters are rounded first, bounds included.
    torch and Keras have no counterpart.

    Parameters
    ----------
    mode : {"negbiased", "unif", "pos", "neg", "normal"}, default="negbiased"
        The formula. The default is that of clstm's layers.
    scale : float, default=0.01
        The s above.
    offset : float, default=0
        Added to every weight.

    Examples
    --------
    >>> from sklearn_normkit import ClstmInit, ClstmRandom
    >>> ClstmInit()((2, 2), random_state=ClstmRandom(), dtype="float32")
    array([[ 0.00166571,  0.00372644],
           [-0.009967  , -0.0054678 ]], dtype=float32)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "mode": [StrOptions({*_CLSTM_RANGES, "normal"})],
        "scale": NOT_NEGATIVE,
        "offset": FINITE,
    }

    def __init__(
        self, mode: str = "negbiased", scale: float = 0.01, offset: float = 0
    ) -> None:
        self.mode = mode
        self.scale = scale
        self.offset = offset

    def _plan(self, request: Request) -> Writer:
        stream = request.randomness
        float_build = (
            isinstance(stream, ClstmRandom) and request.precision.name == "float32"
        )

        def parameter(value: float) -> float:
            with np.errstate(over="ignore"):
                return float(np.float32(value) if float_build else value)

        scale, offset = parameter(self.scale), parameter(self.offset)
        if self.mode == "normal":
            if isinstance(stream, ClstmRandom):
                return request.sample(
                    lambda _, size: scale * stream._heavy_tailed(size) + offset,
                    abs(offset) + scale * 1500,  # -2 ln(u), at the least float64
                )
            return request.normal(offset, scale)

        width, start = (parameter(n * scale) for n in _CLSTM_RANGES[self.mode])

        def draw(source: Source, size: int) -> np.ndarray:
            return np.asarray(width * source.uniform(size) + start + offset)

        low, high = sorted([start + offset, width + start + offset])
        reach = abs(width) + abs(start) + abs(offset)
        return request.sample(draw, reach, None if float_build else (low, high))


def _ordered_bounds(owner: Initializer, first: str, second: str) -> tuple[float, float]:
    low, high = float(getattr(owner, first)), float(getattr(owner, second))
    if not low < high:
        raise ValueError(
            f"The bounds of {type(owner).__name__} are reversed or equal: {first}="
            f"{low} must be less than {second}={high}."
        )
    return low, high
