"""Initializers whose variance is a scale over a fan: one rule, and its presets."""

import math
from typing import Any, ClassVar

from sklearn_normkit._sklearn import StrOptions
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._request import Request, Writer
from sklearn_normkit.initializers._truncated import truncated_std

_MODES = [StrOptions({"fan_in", "fan_out", "fan_avg"})]
# The normal distributions are cut at this many standard deviations from 0.
_CUT = 2.0


def _make_fan_scaled_writer(
    request: Request, scale: float, mode: str, distribution: str, gain: float = 1.0
) -> Writer:
    """Return a function that fills an array with weights of variance ``scale / fan``.

    They have mean 0, and are then multiplied by ``gain``. ``mode`` chooses the fan:
    "fan_in" (weights per output), "fan_out" (per input) or their mean, "fan_avg".
    ``distribution`` is "uniform", "normal", "truncated_normal" or "cut_normal". The
    last two are both truncated at two standard deviations, but only "truncated_normal"
    is widened to make up for the variance that this removes.
    """
    fan_in, fan_out = request.compute_fans()
    fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    fan = fans[mode]
    if fan == 0:
        # There is no weight to draw, so any divisor will do.
        fan = 1

    if distribution == "uniform":
        # The uniform distribution on [-limit, limit] has the variance limit**2 / 3.
        limit = gain * math.sqrt(3 * scale / fan)
        return request.make_uniform_writer(-limit, limit)
    std = gain * math.sqrt(scale / fan)
    if distribution == "normal":
        return request.make_normal_writer(mean=0.0, std=std)
    if distribution == "truncated_normal":
        std /= truncated_std(-_CUT, _CUT)
    return request.make_truncated_normal_writer(
        mean=0.0, std=std, lower=-_CUT, upper=_CUT
    )


class VarianceScaling(Initializer):
    """Weights of mean 0 and variance ``scale / fan``.

    The rule behind the Glorot, He and LeCun initializers. A fan is the number of
    inputs or outputs times the kernel's size. Keras's class of this name defaults to
    the truncated normal and calls the uncut one ``"untruncated_normal"``; torch has
    only the presets.

    Parameters
    ----------
    scale : float, default=1
        The variance times the fan.
    mode : {"fan_in", "fan_out", "fan_avg"}, default="fan_in"
        ``"fan_in"`` preserves the size of activations, ``"fan_out"`` that of
        gradients, and ``"fan_avg"`` is the mean of the two fans.
    distribution : {"normal", "truncated_normal", "uniform"}, default="normal"
        All three have the stated variance: the truncated normal is cut at two
        standard deviations and then widened.

    References
    ----------
    He, Zhang, Ren and Sun, "Delving deep into rectifiers", 2015.

    Examples
    --------
    >>> from sklearn_normkit import VarianceScaling
    >>> W = VarianceScaling(4, "fan_out")((400, 100), random_state=0)
    >>> print(f"{W.var():.2f}")
    0.04
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "scale": NOT_NEGATIVE,
        "mode": _MODES,
        "distribution": [StrOptions({"normal", "truncated_normal", "uniform"})],
    }

    def __init__(
        self, scale: float = 1, mode: str = "fan_in", distribution: str = "normal"
    ) -> None:
        self.scale = scale
        self.mode = mode
        self.distribution = distribution

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array at the variance ``scale / fan``."""
        return _make_fan_scaled_writer(
            request, float(self.scale), self.mode, self.distribution
        )


class _Preset(Initializer):
    """Variance scaling with a fixed scale, mode and distribution, times a gain.

    Each subclass has its own ``__init__``, because Python's error for an unknown
    argument names the class that defines it.
    """

    gain: float
    _scale: ClassVar[float]
    _mode: ClassVar[str]
    _distribution: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, Any]] = {"gain": NOT_NEGATIVE}

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array at variance ``gain**2 * scale / fan``.

        Each subclass fixes the scale, the mode (which fan to use, such as "fan_in") and
        the distribution as class attributes.
        """
        return _make_fan_scaled_writer(
            request, self._scale, self._mode, self._distribution, gain=float(self.gain)
        )


class _He(Initializer):
    """He's rule for layers that feed a ReLU or a leaky ReLU.

    Each subclass has its own ``__init__``, because Python's error for an unknown
    argument names the class that defines it.
    """

    gain: float
    _distribution: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "gain": NOT_NEGATIVE,
        "mode": _MODES,
        "negative_slope": FINITE,
    }
    # Older pickles lack these attributes.
    mode: str = "fan_in"
    negative_slope: float = 0

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with weights of He's variance.

        That is ``2 * gain**2 / ((1 + negative_slope**2) * fan)``.
        """
        gain = float(self.gain) / math.hypot(1, self.negative_slope)
        return _make_fan_scaled_writer(
            request, scale=2, mode=self.mode, distribution=self._distribution, gain=gain
        )


class GlorotNormal(Initializer):
    """A cut normal with 77% of torch's and Keras's variance, unless corrected.

    As in TMVA, weights are normal with ``std = gain * sqrt(2 / (fan_in + fan_out))``
    and cut at ``2 * std``, which takes away 23% of the variance. torch's
    ``xavier_normal_`` does not cut; Keras's ``GlorotNormal`` cuts and corrects.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights.
    correct_variance : bool, default=False
        Whether to widen the distribution, bounds included, so that the weights have
        the variance ``std**2``, as in Keras.

    References
    ----------
    Glorot and Bengio, "Understanding the difficulty of training deep feedforward
    neural networks", 2010.

    Examples
    --------
    >>> from sklearn_normkit import GlorotNormal
    >>> W = GlorotNormal()((600, 400), random_state=0)
    >>> print(f"{W.var() / (2 / 1000):.2f}")
    0.77
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "gain": NOT_NEGATIVE,
        "correct_variance": ["boolean"],
    }

    def __init__(self, gain: float = 1, *, correct_variance: bool = False) -> None:
        self.gain = gain
        self.correct_variance = correct_variance

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with truncated normal weights.

        Glorot's variance is ``gain**2 / mean(fan_in, fan_out)``.
        """
        # Both distributions are truncated at two standard deviations, which lowers the
        # variance. Only "truncated_normal" is widened to make up for that.
        distribution = "truncated_normal" if self.correct_variance else "cut_normal"
        return _make_fan_scaled_writer(
            request,
            scale=1,
            mode="fan_avg",
            distribution=distribution,
            gain=float(self.gain),
        )


class GlorotUniform(_Preset):
    """Uniform weights within ``gain * sqrt(6 / (fan_in + fan_out))`` of 0.

    The same as TMVA's and Keras's ``GlorotUniform``, torch's ``xavier_uniform_``, and
    the weights of scikit-learn's MLPs with any activation but the logistic.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights.

    References
    ----------
    Glorot and Bengio, "Understanding the difficulty of training deep feedforward
    neural networks", 2010.

    Examples
    --------
    >>> from sklearn_normkit import GlorotUniform
    >>> W = GlorotUniform()((500, 100), random_state=0)
    >>> print(f"{W.min():.3f} {W.max():.3f}")
    -0.100 0.100
    """

    _scale = 1
    _mode = "fan_avg"
    _distribution = "uniform"

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain


class HeNormal(_He):
    """Normal weights with ``std = gain * sqrt(2 / fan_in)``, for ReLU layers.

    The same as TMVA's ``Gauss`` and the default of torch's ``kaiming_normal_``.
    Keras's ``HeNormal`` has this variance but is truncated.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights. The ReLU's factor of ``sqrt(2)`` is already included.
    mode : {"fan_in", "fan_out", "fan_avg"}, default="fan_in"
        The fan to divide by. ``"fan_in"`` preserves the size of activations,
        ``"fan_out"`` that of gradients, and ``"fan_avg"`` is the mean of the two fans.
    negative_slope : float, default=0
        The slope of a leaky ReLU below 0, which torch calls ``a``. The variance is
        divided by ``1 + negative_slope**2``.

    References
    ----------
    He, Zhang, Ren and Sun, "Delving deep into rectifiers", 2015.

    Examples
    --------
    >>> from sklearn_normkit import HeNormal
    >>> print(f"{HeNormal()((200, 50), random_state=0).std():.2f}")
    0.10
    >>> print(f"{HeNormal()((200, 50), random_state=0, layout='out_in').std():.2f}")
    0.20
    """

    _distribution = "normal"

    def __init__(
        self, gain: float = 1, *, mode: str = "fan_in", negative_slope: float = 0
    ) -> None:
        self.gain = gain
        self.mode = mode
        self.negative_slope = negative_slope


class HeUniform(_He):
    """Uniform weights within ``gain * sqrt(6 / fan_in)`` of 0, for ReLU layers.

    The same as Keras's ``HeUniform`` and the default of torch's ``kaiming_uniform_``.
    torch's own layers start with a sixth of this variance.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights. The ReLU's factor of ``sqrt(2)`` is already included.
    mode : {"fan_in", "fan_out", "fan_avg"}, default="fan_in"
        The fan to divide by. ``"fan_in"`` preserves the size of activations,
        ``"fan_out"`` that of gradients, and ``"fan_avg"`` is the mean of the two fans.
    negative_slope : float, default=0
        The slope of a leaky ReLU below 0, which torch calls ``a``. The variance is
        divided by ``1 + negative_slope**2``.

    References
    ----------
    He, Zhang, Ren and Sun, "Delving deep into rectifiers", 2015.

    Examples
    --------
    >>> from sklearn_normkit import HeUniform
    >>> print(f"{HeUniform()((600, 50), random_state=0).max():.3f}")
    0.100
    """

    _distribution = "uniform"

    def __init__(
        self, gain: float = 1, *, mode: str = "fan_in", negative_slope: float = 0
    ) -> None:
        self.gain = gain
        self.mode = mode
        self.negative_slope = negative_slope


class FanInUniform(_Preset):
    """Uniform weights within ``gain * sqrt(2 / fan_in)`` of 0.

    This is TMVA's ``Uniform``, which has a third of the variance of
    :class:`HeUniform`. torch and Keras have no counterpart.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights.

    Examples
    --------
    >>> from sklearn_normkit import FanInUniform
    >>> print(f"{FanInUniform()((200, 50), random_state=0).max():.3f}")
    0.100
    """

    _scale = 2 / 3
    _mode = "fan_in"
    _distribution = "uniform"

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain


class LecunNormal(_Preset):
    """Normal weights with ``std = gain * sqrt(1 / fan_in)``.

    Keras's ``LecunNormal`` has this variance but is truncated. In torch it is
    ``kaiming_normal_`` with ``nonlinearity="linear"``.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights.

    References
    ----------
    LeCun, Bottou, Orr and Müller, "Efficient BackProp", 1998.

    Examples
    --------
    >>> from sklearn_normkit import LecunNormal
    >>> print(f"{LecunNormal()((100, 300), random_state=0).std():.2f}")
    0.10
    """

    _scale = 1
    _mode = "fan_in"
    _distribution = "normal"

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain


class LecunUniform(_Preset):
    """Uniform weights within ``gain * sqrt(3 / fan_in)`` of 0.

    The same as Keras's ``LecunUniform``. In torch it is ``kaiming_uniform_`` with
    ``nonlinearity="linear"``.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights.

    References
    ----------
    LeCun, Bottou, Orr and Müller, "Efficient BackProp", 1998.

    Examples
    --------
    >>> from sklearn_normkit import LecunUniform
    >>> print(f"{LecunUniform()((300, 50), random_state=0).max():.3f}")
    0.100
    """

    _scale = 1
    _mode = "fan_in"
    _distribution = "uniform"

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain
