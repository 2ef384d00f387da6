"""Initializers that draw every weight from one distribution, whatever the fans."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sklearn_normkit._sklearn import Interval, StrOptions
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._request import Request, Writer
from sklearn_normkit.initializers._sampling import RandomSource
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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with normal weights."""
        return request.make_normal_writer(float(self.mean), float(self.std))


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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with uniform weights."""
        low, high = _check_bounds(self, "low", "high")
        return request.make_uniform_writer(low, high)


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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with truncated normal weights."""
        lower, upper = _check_bounds(self, "lower", "upper")
        std = float(self.std)
        if self.correct_variance:
            # Cutting multiplies the standard deviation by this factor.
            shrinkage = truncated_std(lower, upper)
            if shrinkage == 0:
                raise ValueError(
                    f"The band from lower={lower} to upper={upper} is too narrow for "
                    "correct_variance to stretch. Widen it."
                )
            std /= shrinkage
        return request.make_truncated_normal_writer(float(self.mean), std, lower, upper)


# A uniform mode draws width * u + start. These are (width, start), in units of scale.
_CLSTM_RANGES = {"unif": (2, -1), "negbiased": (3, -2), "pos": (1, 0), "neg": (-1, 0)}
# clstm's "normal" draw is at most -2 ln(u), which is below this for every float64 u.
_MAX_HEAVY_TAILED_DRAW = 1500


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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array by the formula of ``self.mode``."""
        if self.mode == "normal":
            return self._make_normal_writer(request)
        return self._make_uniform_writer(request)

    def _make_normal_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with ``scale * z + offset``.

        z is standard normal, unless the generator is a ``ClstmRandom``. That reproduces
        the clstm library, whose "normal" numbers have variance 4 and heavy tails.
        """
        scale = _round_like_clstm(self.scale, request)
        offset = _round_like_clstm(self.offset, request)
        stream = request.generator
        if not isinstance(stream, ClstmRandom):
            return request.make_normal_writer(mean=offset, std=scale)

        def draw(_source: RandomSource, size: int) -> np.ndarray:
            # _source offers only uniform and true normal draws, so it is bypassed.
            return np.asarray(scale * stream._draw_heavy_tailed(size) + offset)

        max_magnitude = abs(offset) + scale * _MAX_HEAVY_TAILED_DRAW
        return request.make_random_writer(draw, max_magnitude)

    def _make_uniform_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with ``width * u + start + offset``.

        u is uniform on [0, 1). ``self.mode`` sets the width and the start, as multiples
        of ``self.scale``. To reproduce the clstm library's float32 weights bit for bit,
        each constant is rounded where clstm rounds it.
        """
        scale = _round_like_clstm(self.scale, request)
        offset = _round_like_clstm(self.offset, request)
        unit_width, unit_start = _CLSTM_RANGES[self.mode]
        width = _round_like_clstm(unit_width * scale, request)
        start = _round_like_clstm(unit_start * scale, request)

        def draw(source: RandomSource, size: int) -> np.ndarray:
            return np.asarray(width * source.uniform(size) + start + offset)

        max_magnitude = abs(width) + abs(start) + abs(offset)
        if _reproduces_float32_clstm(request):
            # clstm does not clip, so a weight may be rounded onto a bound.
            return request.make_random_writer(draw, max_magnitude)
        # The width of mode "neg" is negative, so either end can be the lower one.
        low, high = sorted([start + offset, width + start + offset])
        return request.make_random_writer(draw, max_magnitude, bounds=(low, high))


def _reproduces_float32_clstm(request: Request) -> bool:
    """Return whether the weights must match the clstm library's float32 build."""
    return (
        isinstance(request.generator, ClstmRandom)
        and request.precision.name == "float32"
    )


def _round_like_clstm(parameter: float, request: Request) -> float:
    """Return ``parameter`` as a float, rounded to float32 to match clstm if need be.

    The clstm library's float32 build holds its parameters in float32, so reproducing
    its weights bit for bit takes the same rounding.
    """
    if not _reproduces_float32_clstm(request):
        return float(parameter)
    # An overflow is reported later, as an error about the weights.
    with np.errstate(over="ignore"):
        return float(np.float32(parameter))


def _check_bounds(
    initializer: Initializer, low_name: str, high_name: str
) -> tuple[float, float]:
    """Return the two named parameters as floats, if the first is below the second."""
    low = float(getattr(initializer, low_name))
    high = float(getattr(initializer, high_name))
    if not low < high:
        raise ValueError(
            f"The bounds of {type(initializer).__name__} are reversed or equal: "
            f"{low_name}={low} must be less than {high_name}={high}."
        )
    return low, high
