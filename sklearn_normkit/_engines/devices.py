"""What differs between array libraries: namespaces, devices, dtypes, gradients."""

import functools
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from importlib.util import find_spec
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
    """Whether ``obj`` has no values to read, or stands for others than it holds.

    That is a JAX tracer, a meta tensor, or a tensor under tracing, export or vmap.
    """
    if not is_tensor(obj):
        jax = sys.modules.get("jax")
        return jax is not None and isinstance(obj, jax.core.Tracer)
    torch = sys.modules["torch"]
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or obj.is_meta
        or isinstance(obj, torch._subclasses.FakeTensor)
        or torch._C._functorch.is_functorch_wrapped_tensor(obj)
        or torch._C._functorch.is_legacy_batchedtensor(obj)
        or (fx is not None and fx.get_proxy_mode() is not None)
    )


def has_plain_memory(tensor: Array) -> bool:
    """Whether a tensor is no more than its memory and its autograd history, so that
    a kernel of ours may stand in for torch's operations."""
    torch = sys.modules["torch"]
    return (
        not is_traced(tensor)
        and tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
    )


def is_cupy(obj: Any) -> bool:
    """Whether ``obj`` is a CuPy array."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(obj, cupy.ndarray)


def is_on_gpu(obj: Any) -> bool:
    """Whether ``obj`` is a CuPy array, or a tensor on an NVIDIA or AMD GPU."""
    return is_cupy(obj) or (is_tensor(obj) and obj.is_cuda)


def is_sharded(obj: Any) -> bool:
    """Whether ``obj`` is a JAX array that lies on several devices."""
    return (
        not isinstance(obj, _NUMPY)
        and array_api_compat.is_jax_array(obj)
        and not is_traced(obj)
        and len(obj.sharding.device_set) > 1
    )


def namespace(array: Any) -> Any:
    """The array API namespace of ``array``; NumPy for anything not foreign."""
    return array_api_compat.array_namespace(array) if is_foreign(array) else np


def device(array: Any) -> Any:
    """The device of ``array``, in its own library's terms.

    For a sharded array it is a copy on each of its devices, which suits any shape.
    """
    if not is_foreign(array):
        return "cpu"
    if is_sharded(array):
        sharding = sys.modules["jax"].sharding
        return sharding.NamedSharding(array.sharding.mesh, sharding.PartitionSpec())
    return array_api_compat.device(array)


def current(array: Any) -> AbstractContextManager[Any]:
    """Makes the GPU of ``array`` the one on which CuPy and Triton work."""
    guard: AbstractContextManager[Any] = nullcontext()
    if is_cupy(array):
        guard = sys.modules["cupy"].cuda.Device(array.device.id)
    elif is_tensor(array) and array.is_cuda and not is_traced(array):
        guard = sys.modules["torch"].cuda.device(array.device)
    return guard


def check_same_device(arrays: Sequence[Array], what: str) -> None:
    """Raise unless the arrays, which ``what`` names, share a library and a device."""
    places = [(namespace(array), device(array)) for array in arrays]
    for array, place in zip(arrays, places, strict=True):
        # An array under jax.jit has no device yet.
        if place != places[0] and None not in (place[1], places[0][1]):
            raise ValueError(
                f"{what} must be on one device, but found {_whereabouts(arrays[0])} "
                f"and {_whereabouts(array)}. Move one of them to the other."
            )


def refuse_other_gpu_data(obj: Any, name: str) -> None:
    """Raise for CuPy's sparse matrices and cuDF's frames, which no engine reads."""
    module, kind = type(obj).__module__, type(obj).__name__
    if module.startswith("cupyx.scipy.sparse"):
        raise TypeError(
            f"{name} is a CuPy {kind}, but sparse data on a GPU is not supported. Pass "
            f"{name}.toarray() to stay on the GPU, or {name}.get() to stay sparse."
        )
    if module.partition(".")[0] == "cudf":
        raise TypeError(
            f"{name} is a cuDF {kind}, which is not supported. Pass {name}.to_cupy() "
            f"to stay on the GPU, or {name}.to_pandas() to keep the column names."
        )


def _whereabouts(array: Array) -> str:
    library = namespace(array).__name__.removeprefix("array_api_compat.")
    return f"a {library} array on {device(array)}"


def strides(array: Any) -> tuple[int, ...]:
    """The steps of a tensor, or of a NumPy or CuPy array, counted in entries."""
    if is_tensor(array):
        return tuple(array.stride())
    return tuple(stride // array.itemsize for stride in array.strides)


def is_c_ordered(array: Any) -> bool:
    """Whether a tensor, or a NumPy or CuPy array, is one stretch in C order."""
    return bool(array.is_contiguous() if is_tensor(array) else array.flags.c_contiguous)


def widest_float(array: Array) -> Any:
    """float64 in the library of ``array``, or float32 if its device has no better."""
    xp = namespace(array)
    if xp is np:
        return np.float64
    if is_tensor(array):
        usual = array.device.type in ("cpu", "cuda", "meta")
        return xp.float64 if usual else _widest_of_torch(xp, array.device)
    return _widest_listed(xp, device(array))


def _widest_listed(xp: Any, where: Any) -> Any:
    floats = xp.__array_namespace_info__().dtypes(device=where, kind="real floating")
    return floats.get("float64", xp.float32)


@functools.cache
def _widest_of_torch(xp: Any, where: Any) -> Any:
    # The list tells what can be allocated, which an Intel GPU may yet not compute in.
    if where.type == "xpu":
        properties = sys.modules["torch"].xpu.get_device_properties(where)
        if not properties.has_fp64:
            return xp.float32
    return _widest_listed(xp, where)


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
    if name == "bfloat16" and is_cupy(like) and find_spec("ml_dtypes"):
        return np.dtype(import_module("ml_dtypes").bfloat16)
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
        # By name, since CuPy's isdtype is NumPy's, which refuses bfloat16.
        return dtype_name(array.dtype).startswith(("float", "bfloat"))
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
        and has_plain_memory(array)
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
        with current(array):
            array = xp.astype(array, xp.float32)
    if is_tensor(array):
        return np.asarray(array.numpy(force=True))
    if is_cupy(array):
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
        if array.is_meta:  # which has no values to send
            check_same_device([like, array], "The arrays")
        if dtype is None and array.dtype == xp.float64:
            dtype = widest_float(like)
        return array.to(where, dtype)
    if namespace(array) is xp and (
        device(array) == where or is_traced(like) or is_traced(array)
    ):
        with current(array):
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
