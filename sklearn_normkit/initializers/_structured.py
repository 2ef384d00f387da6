"""Initializers whose weights are not independent draws."""

import math
from typing import Any, ClassVar

import numpy as np

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._precision import PRECISIONS
from sklearn_normkit.initializers._request import Request
from sklearn_normkit.initializers._sampling import sample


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

    def _values(self, request: Request) -> np.ndarray:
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

    def _values(self, request: Request) -> np.ndarray:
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

    def _values(self, request: Request) -> np.ndarray:
        value = finite_values(self.value, "The value of Constant")
        try:
            value = np.broadcast_to(value, request.shape)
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

    Examples
    --------
    >>> from sklearn_normkit import Identity
    >>> Identity()((2, 3))
    array([[1., 0., 0.],
           [0., 1., 0.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {"gain": FINITE}

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _values(self, request: Request) -> np.ndarray:
        request.require_matrix()
        kernel = request.axes()[2] if len(request.shape) > 2 else ()
        centre: list[Any] = [(length - 1) // 2 for length in kernel]
        values = np.zeros(request.shape)
        if values.size:
            index = (..., *centre) if request.layout == "out_in" else (*centre, ...)
            np.fill_diagonal(values[index], float(self.gain))
        return request.exactly(values)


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

    def _values(self, request: Request) -> np.ndarray:
        request.require_matrix()
        rows, columns = request.shape[:2]
        if len(request.shape) > 2:
            inputs, outputs, kernel = request.axes()
            rows, columns = inputs * math.prod(kernel), outputs
            if request.layout == "out_in":
                rows, columns = columns, rows
        normal = sample(
            lambda source, size: source.normal(size),
            rows * columns,
            request.randomness,
            PRECISIONS["float64"],
        ).reshape(rows, columns)
        q, r = np.linalg.qr(normal if rows >= columns else normal.T)
        # QR picks the signs by a convention, which would bias the distribution.
        q *= np.copysign(float(self.gain), np.diagonal(r))
        return request.exactly((q if rows >= columns else q.T).reshape(request.shape))
