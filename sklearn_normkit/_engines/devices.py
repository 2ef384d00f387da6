"""What differs between array libraries: namespaces, devices, dtypes, gradients."""

import sys
from typing import Any

import array_api_compat
import numpy as np

Array = Any
"""An array of any library that follows the array API standard."""

_NUMPY = (np.ndarray, np.generic)


def is_dask(obj: Any) -> bool:
    """Whether ``obj`` is a Dask collection."""
    kind = type(obj)  # xarray has the method too, even on data in memory
    return hasattr(kind, "__dask_graph__") and kind.__module__.startswith("dask")


def is_tensor(obj: Any) -> bool:
    """Whether ``obj`` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, torch.Tensor)


def is_foreign(obj: Any) -> bool:
    """Whether ``obj`` is an in-memory array of a library other than NumPy."""
    return (
        not isinstance(obj, _NUMPY)
        and not is_dask(obj)
        and array_api_compat.is_array_api_obj(obj)
    )


def is_traced(obj: Any) -> bool:
    """Whether ``obj`` is a JAX tracer, whose values cannot be read."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(obj, jax.core.Tracer)


def namespace(array: Any) -> Any:
    """The array API namespace of ``array``; NumPy for anything not foreign."""
    return array_api_compat.array_namespace(array) if is_foreign(array) else np


def device(array: Any) -> Any:
    """The device of ``array``, in its own library's terms."""
    return array_api_compat.device(array) if is_foreign(array) else "cpu"


def widest_float(array: Array) -> Any:
    """float64 in the library of ``array``, or float32 if its device has no better."""
    xp = namespace(array)
    if xp is np:
        return np.float64
    if is_tensor(array):
        return xp.float32 if array.device.type == "mps" else xp.float64
    info = xp.__array_namespace_info__()
    floats = info.dtypes(device=device(array), kind="real floating")
    return floats.get("float64", xp.float32)


def dtype_name(dtype: Any) -> str:
    """The name, such as "float32", of any library's dtype or of its spelling."""
    if type(dtype).__module__.partition(".")[0] in ("torch", "array_api_strict"):
        return str(dtype).rpartition(".")[2]
    # NumPy knows bfloat16 only once ml_dtypes is imported.
    if isinstance(dtype, str) and dtype == "bfloat16":
        return dtype
    return str(np.dtype(dtype).name)


def dtype_named(name: str, like: Any) -> Any:
    """The dtype of this name in the library of ``like``."""
    xp = namespace(like)
    if xp is np and name != "bfloat16":
        return np.dtype(name)
    lacks_width = name == "float64" and widest_float(like) != xp.float64
    if lacks_width or not hasattr(xp, name):
        raise ValueError(
            f"dtype={name} does not exist for a {type(like).__name__} on the device "
            f"{device(like)}. Ask for float32, or move the data."
        )
    return getattr(xp, name)


def is_floating(array: Any) -> bool:
    """Whether ``array`` holds real floating-point numbers."""
    if is_foreign(array):
        return bool(namespace(array).isdtype(array.dtype, "real floating"))
    return bool(array.dtype.kind == "f")


def detached(array: Array) -> Array:
    """``array`` without its autograd history."""
    return array.detach() if is_tensor(array) else array


def copied(array: Array) -> Array:
    """A copy that keeps a masked array's mask and a tensor's autograd."""
    if is_foreign(array):
        return namespace(array).astype(array, array.dtype, copy=True)
    return array.copy()


def numpy_view(array: Array) -> np.ndarray | None:
    """The memory of a CPU tensor that needs no gradient; otherwise None."""
    if (
        is_tensor(array)
        and array.device.type == "cpu"
        and not array.requires_grad
        and sys.modules["torch"].autograd.forward_ad.unpack_dual(array).tangent is None
        and dtype_name(array.dtype) != "bfloat16"
    ):
        return np.asarray(array.resolve_neg().numpy())
    return None


def to_host(array: Any) -> np.ndarray:
    """``array`` in NumPy, copied off its device if need be; bfloat16 is widened."""
    if not is_foreign(array):
        return np.asarray(array)
    xp = namespace(array)
    array = detached(array)
    if dtype_name(array.dtype) == "bfloat16":
        array = xp.astype(array, xp.float32)
    if is_tensor(array):
        return np.asarray(array.numpy(force=True))
    if array_api_compat.is_cupy_array(array):
        return np.asarray(array.get())
    if array_api_compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def move(array: Any, like: Any, dtype: Any = None) -> Array:
    """``array`` in the library and on the device of ``like``.

    ``dtype`` belongs to that library. Without it, floats that the device cannot
    hold are narrowed.
    """
    xp, where = namespace(like), device(like)
    if xp is np:
        return np.asarray(to_host(array), dtype=dtype)
    if is_tensor(array) and is_tensor(like):  # keeps its autograd
        if dtype is None and array.dtype == xp.float64:
            dtype = widest_float(like)
        return array.to(where, dtype)
    if namespace(array) is xp and (
        device(array) == where or is_traced(like) or is_traced(array)
    ):
        return array if dtype is None else xp.astype(array, dtype, copy=False)
    host = to_host(array)
    if dtype is None and host.dtype == np.float64:
        dtype = widest_float(like)
    if host.dtype == np.bool_:  # only NumPy reads every byte but 0 as True
        host = host.view(np.uint8) != 0
    # A fresh copy: torch refuses negative strides and swapped bytes, and warns of
    # read-only memory.
    host = np.array(host, host.dtype.newbyteorder("="), order="C")
    return xp.asarray(host, dtype=dtype, device=where)
