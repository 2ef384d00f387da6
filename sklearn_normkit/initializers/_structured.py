"""Initializers whose weights are not independent draws."""

import math
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit._sklearn import Interval
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._haar import random_orthogonal
from sklearn_normkit.initializers._request import Request, Writer


def finite_values(values: Any, name: str) -> np.ndarray:
    """Weights that a user supplied, as a host array of finite real numbers."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must not have masked entries.")
    try:
        array = to_host(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(
            f"{name} must hold real numbers, got a {type(values).__name__} of dtype "
            f"{array.dtype}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but found NaN or infinity.")
    return array


class Zeros(Initializer):
    """Weights that are all 0: the usual start for biases.

    The same as TMVA's ``Zero``, DJL's ``ZEROS``, torch's ``zeros_`` and Keras's
    ``Zeros``.

    Examples
    --------
    >>> from sklearn_normkit import Zeros
    >>> Zeros()(3)
    array([0., 0., 0.])
    """

    def _plan(self, request: Request) -> Writer:
        return request.exactly(0)


class Ones(Initializer):
    """Weights that are all 1.

    The same as DJL's ``ONES``, torch's ``ones_`` and Keras's ``Ones``.

    Examples
    --------
    >>> from sklearn_normkit import Ones
    >>> Ones()(3, dtype="float32")
    array([1., 1., 1.], dtype=float32)
    """

    def _plan(self, request: Request) -> Writer:
        return request.exactly(1)


class Constant(Initializer):
    """Weights that are a given number, or a given array.

    With a number, the same as DJL's ``ConstantInitializer``, torch's ``constant_``
    and Keras's ``Constant``.

    Parameters
    ----------
    value : float or array-like
        Finite, and broadcast to the requested shape. It is never transposed, whatever
        the layout.

    Examples
    --------
    >>> from sklearn_normkit import Constant
    >>> Constant([1, 2, 3])((2, 3))
    array([[1., 2., 3.],
           [1., 2., 3.]])
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def _plan(self, request: Request) -> Writer:
        value = finite_values(self.value, "The value of Constant")
        try:
            np.broadcast_to(value, request.shape)
        except ValueError:
            raise ValueError(
                f"The value of Constant has shape {value.shape}, which does not "
                f"broadcast to the requested shape {request.shape}."
            ) from None
        return request.exactly(value)


class Identity(Initializer):
    """Weights that pass input i on to output i, times ``gain``.

    A matrix of any shape gets ``gain`` on its diagonal, like torch's ``eye_`` and
    Keras's ``Identity``. A convolution, which Keras refuses, gets that matrix at the
    kernel's centre, so that with "same" padding it copies its input. The centre of an
    even length k is ``(k - 1) // 2``; torch's ``dirac_`` takes ``k // 2``, which
    shifts the input by one. TMVA's ``Identity`` is the same for a matrix, but does
    not make a convolution pass its input through.

    Parameters
    ----------
    gain : float, default=1
        The value on the diagonal.
    groups : int, default=1
        The number of groups of a grouped convolution. The outputs are split into that
        many equal parts, and each part gets a diagonal of its own.

    Examples
    --------
    >>> from sklearn_normkit import Identity
    >>> Identity()((2, 3))
    array([[1., 0., 0.],
           [0., 1., 0.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "gain": FINITE,
        "groups": [Interval(Integral, 1, None, closed="left")],
    }
    groups = 1  # for pickles that lack it

    def __init__(self, gain: float = 1, *, groups: int = 1) -> None:
        self.gain = gain
        self.groups = groups

    def _plan(self, request: Request) -> Writer:
        request.require_matrix()
        groups = math.lcm(self.groups, request.stacked)
        kernel = request.axes()[2] if len(request.shape) > 2 or groups > 1 else ()
        centre: list[Any] = [(length - 1) // 2 for length in kernel]
        out_first = request.layout == "out_in"
        index = (..., *centre) if out_first else (*centre, ...)
        outputs = request.shape[0 if out_first else -1]
        if outputs % groups:
            raise ValueError(
                f"Identity cannot split the {outputs} outputs of the shape "
                f"{request.shape} into {groups} equal groups."
            )
        gain = float(self.gain)

        def write(out: np.ndarray) -> None:
            out[...] = 0
            if out.size:
                rounded = np.empty((), out.dtype)
                request.precision.store(np.asarray(gain), rounded)
                for group in np.split(out[index], groups, axis=0 if out_first else 1):
                    np.fill_diagonal(group, rounded)

        return request.checked(write, abs(gain))


class Orthogonal(Initializer):
    """A uniformly random orthogonal matrix, times ``gain``.

    The weight vectors of the outputs, kernel included, are orthonormal; if there are
    more outputs than fit, those of the inputs are. The distribution is that of
    torch's ``orthogonal_`` and Keras's ``Orthogonal``. The values come from a QR
    decomposition, so their last bits depend on the linear algebra library.

    Parameters
    ----------
    gain : float, default=1
        Multiplies the weights. ReLU layers need ``sqrt(2)``.

    References
    ----------
    Saxe, McClelland and Ganguli, "Exact solutions to the nonlinear dynamics of
    learning in deep linear neural networks", 2014.

    Examples
    --------
    >>> from sklearn_normkit import Orthogonal
    >>> W = Orthogonal()((5, 2), random_state=0)
    >>> abs(W.T @ W).round(12)
    array([[1., 0.],
           [0., 1.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {"gain": NOT_NEGATIVE}

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _plan(self, request: Request) -> Writer:
        request.require_matrix()
        matrix = (request.shape[0] // request.stacked, request.shape[1])
        if len(request.shape) > 2:
            inputs, outputs, kernel = request.axes()
            matrix = (inputs * math.prod(kernel), outputs)
            if request.layout == "out_in":
                matrix = (matrix[1], matrix[0])
        gain = float(self.gain)

        def write(out: np.ndarray) -> None:
            for part in np.split(out, request.stacked) if out.size else ():
                view = part.swapaxes(0, 1) if request.transposed else part
                q = random_orthogonal(*matrix, request.randomness, request.precision)
                with np.errstate(all="ignore"):
                    q *= gain
                request.precision.store(q.reshape(view.shape), view)
                del q  # before the next is drawn

        return request.checked(write, gain)
