"""Initializers whose weights are not independent draws."""

import math
from numbers import Integral
from types import EllipsisType
from typing import Any, ClassVar

import numpy as np

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit._sklearn import Interval
from sklearn_normkit.initializers._base import FINITE, NOT_NEGATIVE, Initializer
from sklearn_normkit.initializers._haar import draw_orthogonal
from sklearn_normkit.initializers._request import Request, Writer


def check_finite_array(values: Any, name: str) -> np.ndarray:
    """Return weights that a user supplied as a NumPy array of finite real numbers.

    Anything else raises a ValueError, whose message begins with ``name``.
    """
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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with zeros."""
        return request.make_constant_writer(0)


class Ones(Initializer):
    """Weights that are all 1.

    The same as DJL's ``ONES``, torch's ``ones_`` and Keras's ``Ones``.

    Examples
    --------
    >>> from sklearn_normkit import Ones
    >>> Ones()(3, dtype="float32")
    array([1., 1., 1.], dtype=float32)
    """

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with ones."""
        return request.make_constant_writer(1)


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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that broadcasts ``self.value`` over an array."""
        value = check_finite_array(self.value, "The value of Constant")
        try:
            np.broadcast_to(value, request.shape)
        except ValueError:
            raise ValueError(
                f"The value of Constant has shape {value.shape}, which does not "
                f"broadcast to the requested shape {request.shape}."
            ) from None
        return request.make_constant_writer(value)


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
    # Older pickles lack this attribute.
    groups = 1

    def __init__(self, gain: float = 1, *, groups: int = 1) -> None:
        self.gain = gain
        self.groups = groups

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with ``gain`` times an identity matrix.

        The outputs are split into equal groups, each with a diagonal of its own. In a
        convolution, the diagonals lie at the centre of the kernel, and the rest is 0.
        """
        request.check_at_least_2d()
        # torch may stack n_sublayers matrices in one array, such as an LSTM's four
        # gates. The least common multiple gives groups that straddle neither two of
        # those matrices nor two of the user's groups.
        n_groups = math.lcm(self.groups, request.n_sublayers)

        # split_shape raises if the layout is None. A 2-D array with one group has the
        # same diagonal in either layout, so it skips that call.
        kernel_shape: tuple[int, ...] = ()
        if len(request.shape) > 2 or n_groups > 1:
            _, _, kernel_shape = request.split_shape()
        kernel_centre = [(length - 1) // 2 for length in kernel_shape]

        # This index picks the 2-D matrix at the kernel's centre. The layout "out_in" is
        # (out, in, *kernel), and "in_out" is (*kernel, in, out).
        centre_matrix_index: tuple[int | EllipsisType, ...]
        if request.layout == "out_in":
            centre_matrix_index = (..., *kernel_centre)
            output_axis = 0
        else:
            centre_matrix_index = (*kernel_centre, ...)
            output_axis = -1

        n_outputs = request.shape[output_axis]
        if n_outputs % n_groups != 0:
            raise ValueError(
                f"Identity cannot split the {n_outputs} outputs of the shape "
                f"{request.shape} into {n_groups} equal groups."
            )
        gain = float(self.gain)

        def write(out: np.ndarray) -> None:
            if out.size == 0:
                return
            out[...] = 0
            # out may be a uint16 view of bfloat16, so gain cannot simply be assigned.
            rounded_gain = np.empty((), out.dtype)
            request.precision.round_into(np.asarray(gain), rounded_gain)
            for group in np.split(out[centre_matrix_index], n_groups, axis=output_axis):
                np.fill_diagonal(group, rounded_gain)

        return request.check_overflow(write, max_magnitude=abs(gain))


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

    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills an array with scaled orthogonal weights.

        Each sublayer that is stacked along axis 0, such as a gate of an LSTM, gets an
        orthogonal matrix of its own.
        """
        n_rows, n_columns = _sublayer_matrix_shape(request)
        gain = float(self.gain)

        def write_sublayer(out: np.ndarray) -> None:
            if request.transposed:
                # A transposed convolution stores its inputs before its outputs.
                out = out.swapaxes(0, 1)
            matrix = draw_orthogonal(
                n_rows, n_columns, request.generator, request.precision
            )
            # round_into reports an overflow, as an error.
            with np.errstate(all="ignore"):
                matrix *= gain
            request.precision.round_into(matrix.reshape(out.shape), out)

        def write(out: np.ndarray) -> None:
            if out.size == 0:
                return
            for sublayer in np.split(out, request.n_sublayers):
                write_sublayer(sublayer)

        return request.check_overflow(write, max_magnitude=gain)


def _sublayer_matrix_shape(request: Request) -> tuple[int, int]:
    """Return the weights' shape as a matrix, with the kernel axes merged into inputs.

    In the layout "out_in", the shape (8, 3, 5, 5) gives (8, 75). In "in_out", (5, 5, 3,
    8) gives (75, 8). If torch stacks ``n_sublayers`` weights along axis 0, such as
    those of an LSTM's four gates, the result is for just one of them.
    """
    request.check_at_least_2d()
    if len(request.shape) == 2:
        # An orthogonal matrix's transpose is orthogonal, so the layout is not needed.
        return request.shape[0] // request.n_sublayers, request.shape[1]
    n_inputs, n_outputs, kernel_shape = request.split_shape()
    fan_in = n_inputs * math.prod(kernel_shape)
    if request.layout == "out_in":
        return n_outputs, fan_in
    return fan_in, n_outputs
