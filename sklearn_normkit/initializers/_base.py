"""The base class of all initializers, which validates a call and runs it."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

import array_api_compat
import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.parameters import AtomicSetParamsMixin
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._saving import Versioned
from sklearn_normkit._sklearn import Interval
from sklearn_normkit.initializers._precision import PRECISIONS, Precision
from sklearn_normkit.initializers._request import (
    LAYOUT_ADVICE,
    Request,
    Writer,
    check_shape,
)
from sklearn_normkit.initializers._sampling import RandomStateLike, resolve_random_state

# These are parameter constraints, in scikit-learn's form.
FINITE = [Interval(Real, None, None, closed="neither")]
NOT_NEGATIVE = [Interval(Real, 0, None, closed="left")]


class Initializer(Versioned, AtomicSetParamsMixin, BaseEstimator, ABC):
    """A rule for initial weights. A subclass defines ``_make_writer``."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def _make_writer(self, request: Request) -> Writer:
        """Return a function that fills a NumPy array with weights, in place.

        ``request`` holds the shape, layout, dtype and random generator. Every error
        must be raised here and not by that function, so that no array is left half
        written. The ``make_*_writer`` methods of ``request`` ensure that.
        """

    def __call__(
        self,
        shape: int | Sequence[int],
        *,
        random_state: RandomStateLike = None,
        dtype: Any = None,
        like: Array = None,
        layout: str | None = None,
    ) -> Array:
        """Make an array of weights.

        Values are drawn on the host in float64, in C order, then rounded once and
        moved. So a seed gives the same weights on every device.

        Parameters
        ----------
        shape : int or tuple of int
            The shape of the result.
        random_state : int, RandomState, Generator, ClstmRandom, RootRandom or None
            An int gives the same draws at every call; to give layers different
            weights, share one ``Generator``, of NumPy or of torch. None is fresh
            randomness, never a global state. To follow ``torch.manual_seed``, pass
            ``torch.default_generator``.
        dtype : dtype or str, default=None
            float16, bfloat16, float32 or float64. By default that of ``like`` if it
            is floating, and otherwise the widest that the device has.
        like : array, default=None
            An array of the library and on the device that the result should have.
            By default the result is a NumPy array.
        layout : {"in_out", "out_in"}, default=None
            ``"in_out"`` is ``(*kernel, in, out)``, as in scikit-learn, JAX and Keras;
            ``"out_in"`` is ``(out, in, *kernel)``, as in torch. None is ``"in_out"``,
            but with a torch ``like`` or a ``torch.Size`` it is an error for an
            initializer that depends on the layout.

        Returns
        -------
        weights : array of shape ``shape``
            A new array.
        """
        if like is None:
            like = np.empty(0)
        _check_is_array(like, "like")
        precision = resolve_precision(dtype, like)
        result_dtype = devices.dtype_named(precision.name, like)
        values = self._draw_on_host(shape, random_state, precision, like, layout)
        return devices.move(values, like, result_dtype)

    def fill(
        self,
        array: Array,
        *,
        layout: str | None = None,
        random_state: RandomStateLike = None,
    ) -> Array:
        """Overwrite an array with weights.

        Parameters
        ----------
        array : array
            A writable floating array. A torch parameter, or a view of one, is filled
            outside autograd, and the parameter's gradient is set to None. A tensor
            that autograd shows to be computed from others, such as a weight under
            ``weight_norm``, is refused: see :func:`initialize_module`.
        layout : {"in_out", "out_in"}, default=None
            The order of its axes: ``"out_in"`` for torch's layers. None is
            ``"in_out"``, but for a tensor it is an error if the initializer depends
            on the layout.
        random_state : int, RandomState, Generator, ClstmRandom, RootRandom or None
            As when calling the initializer.

        Returns
        -------
        array : array
            The same object. It is unchanged if an error is raised.
        """
        _check_is_array(array, "array")
        if not array_api_compat.is_writeable_array(array):
            raise ValueError(
                f"fill works in place, but this {type(array).__name__} is read-only or "
                "immutable. Make a new array: init(array.shape, like=array)."
            )
        autograd_leaf = None
        if devices.is_tensor(array):
            autograd_leaf = _find_autograd_leaf(array)
        precision = resolve_precision(array.dtype, array)
        values = self._draw_on_host(array.shape, random_state, precision, array, layout)

        if autograd_leaf is None:
            array[...] = devices.move(values, array, array.dtype)
        else:
            array.detach().copy_(sys.modules["torch"].from_numpy(values))
            # The gradient belonged to the old values.
            autograd_leaf.grad = None
        return array

    def _draw_on_host(
        self,
        shape: int | Sequence[int],
        random_state: RandomStateLike,
        precision: Precision,
        like: Array,
        layout: str | None,
    ) -> np.ndarray:
        """Validate a user's arguments, and return the weights as a NumPy array.

        ``like`` is an array of the library that the weights are meant for. ``layout``
        is "in_out" for ``(*kernel, in, out)``, or "out_in" for ``(out, in, *kernel)``.
        """
        self._validate_params()
        if layout not in (None, "in_out", "out_in"):
            raise ValueError(f"Unknown layout {layout!r}. Pass {LAYOUT_ADVICE}.")
        # The default "in_out" would be silently wrong for torch's layers. So for torch
        # the layout stays None, and an initializer that needs it raises.
        if layout is None and not (devices.is_tensor(like) or _is_torch_size(shape)):
            layout = "in_out"
        generator = resolve_random_state(random_state)
        request = Request(
            initializer_name=type(self).__name__,
            shape=check_shape(shape),
            layout=layout,
            generator=generator,
            precision=precision,
        )
        return request.write_new_array(self._make_writer(request))


def _find_autograd_leaf(tensor: Array) -> Array:
    """Return the torch tensor that owns the memory and the gradient of ``tensor``.

    That is the parameter that it is a view of, or else itself. A tensor that is
    computed from others is refused.
    """
    # _base is the tensor that a view was taken from. It is inspected instead of the
    # view, because autograd raises on a view from chunk() once another chunk is filled.
    leaf = tensor
    if tensor._base is not None and tensor._base.requires_grad:
        leaf = tensor._base
    if not leaf.is_leaf:
        raise ValueError(
            "fill was given a tensor that is computed from others (by "
            f"{leaf.grad_fn.name()}), so the new values would be lost. Fill the "
            "parameters behind it, or use initialize_module, which sets a parametrized "
            "weight through them."
        )
    return leaf


def _is_torch_size(shape: object) -> bool:
    """Return whether ``shape`` is a ``torch.Size``, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(shape, torch.Size)


def _check_is_array(array: object, argument_name: str) -> None:
    """Refuse anything but an in-memory array of NumPy or another array library."""
    if not (isinstance(array, np.ndarray) or devices.is_non_numpy(array)):
        raise TypeError(
            f"{argument_name} must be an array of NumPy, torch, CuPy, JAX or another "
            f"array API library, got {type(array).__name__}."
        )


def resolve_precision(dtype: Any, like: Array) -> Precision:
    """Return the floating-point format for a dtype of any library, or for its name.

    None means the dtype of the array ``like`` if that is floating, and otherwise the
    widest floating dtype of its device.
    """
    if dtype is None:
        if devices.dtype_name(like.dtype) in PRECISIONS:
            dtype = like.dtype
        else:
            dtype = devices.widest_float(like)
    try:
        return PRECISIONS[devices.dtype_name(dtype)]
    except (KeyError, TypeError):
        raise ValueError(
            f"Weights need a floating dtype ({', '.join(PRECISIONS)}), got {dtype!r}."
        ) from None
