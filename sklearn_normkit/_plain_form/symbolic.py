"""The base of the arrays that hold no values, and record what NumPy does to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sklearn_normkit._math.elementwise import Array

FUNCTIONS = frozenset(
    {
        *("add", "subtract", "multiply", "divide", "pow", "negative", "abs"),
        *("floor", "ceil", "maximum", "minimum", "where"),
        *("sqrt", "exp", "log", "expm1", "log1p", "sinh", "asinh"),
        *("equal", "less", "less_equal", "greater", "greater_equal", "isnan"),
        *("logical_and", "logical_or", "logical_not"),
    }
)
"""What every export can compute, under the names of the array API standard."""

_STANDARD_NAMES = {
    "power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "arcsinh": "asinh",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "invert": "logical_not",
}


def _clip(a: Array, a_min: Array = None, a_max: Array = None, **bounds: Array) -> Array:
    """Do as ``np.clip``, which also takes its bounds as ``min`` and ``max``."""
    low = bounds.pop("min", a_min)
    high = bounds.pop("max", a_max)
    if bounds:
        raise TypeError("this use of np.clip cannot be exported")
    if low is not None:
        a = np.maximum(a, low)
    if high is not None:
        a = np.minimum(a, high)
    return a


def _sign(x: Array) -> Array:
    # What is left is 0 or NaN, and stays so. torch's own sign would make NaN 0.
    return np.where(x > 0, 1.0, np.where(x < 0, -1.0, abs(x)))


def _hypot(a: Array, b: Array) -> Array:
    """Compute ``np.hypot`` from simpler functions, which every export has."""
    # In units of the larger side, neither square can overflow.
    larger = np.maximum(abs(a), abs(b))
    unit = np.where((larger == 0) | (larger == math.inf), 1.0, larger)
    return unit * np.sqrt(np.square(a / unit) + np.square(b / unit))


# These functions are written in terms of those above.
_REWRITES: dict[str, Callable[..., Array]] = {
    "positive": lambda x: x,
    "not_equal": lambda a, b: ~(a == b),
    "square": lambda x: x * x,
    "sign": _sign,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "exp2": lambda x: 2.0**x,
    "hypot": _hypot,
    "zeros_like": lambda x: 0.0,
    "ones_like": lambda x: 1.0,
    "full_like": lambda x, value: value,
}


class SymbolicArray(NDArrayOperatorsMixin):
    """Turns operators and NumPy's elementwise functions into calls of ``record``.

    Whatever needs values, or is not elementwise, raises a TypeError.
    """

    def record(self, function: str, operands: Sequence[Array]) -> Array:
        """Return the symbolic result of one of the ``FUNCTIONS``."""
        raise NotImplementedError

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Array, **options: object
    ) -> Array:
        """Record a plain call of a ufunc, such as ``np.log(x)`` or ``x + 1``."""
        if options.get("out") is not None:
            raise TypeError(f"np.{ufunc.__name__} would overwrite an array")
        if method != "__call__" or options:
            raise TypeError(f"this use of np.{ufunc.__name__} cannot be exported")
        return self._dispatch(ufunc.__name__, operands)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        operands: Sequence[Array],
        options: Mapping[str, object],
    ) -> Array:
        """Record a call of a NumPy function that is no ufunc, such as ``np.where``."""
        if function is np.clip:
            return _clip(*operands, **options)
        if options:
            raise TypeError(f"this use of np.{function.__name__} cannot be exported")
        return self._dispatch(function.__name__, operands)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("it needs values, which come only when the export runs")

    def __bool__(self) -> NoReturn:
        self.__array__()

    def _dispatch(self, numpy_name: str, operands: Sequence[Array]) -> Array:
        """Record the NumPy function of this name, or the functions that make it up."""
        name = _STANDARD_NAMES.get(numpy_name, numpy_name)
        if name in _REWRITES:
            return _REWRITES[name](*operands)
        if name not in FUNCTIONS:
            raise TypeError(f"np.{numpy_name} cannot be exported")
        return self.record(name, operands)
