"""The engine for torch tensors and CuPy arrays on a GPU: fused Triton kernels.

GPUs and drivers vary more than can be tested. So each pass is compared with the
portable engine's when it first meets a device or a dtype, and after any failure the
portable engine serves for the rest of the process.
"""

import functools
from collections.abc import Hashable
from importlib.util import find_spec
from typing import Any

import numpy as np

from sklearn_normkit._engines import devices, portable
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.gpu import check, launch, passes
from sklearn_normkit._math import Affine
from sklearn_normkit._warnings import warn

_checked: set[Hashable] = set()
_failure: str | None = None


def describe() -> str:
    """The engine that tensors and CuPy arrays get on a GPU."""
    if not _installed():
        return "portable (Triton is not installed)"
    if _failure is not None:
        return f"portable (the Triton kernels failed: {_failure})"
    return "fused (Triton)" if _checked else "fused (Triton), checked at first use"


def accepts(batch: Batch) -> bool:
    """Whether the kernels can read this batch."""
    arrays = [a for a in (batch.values, batch.keep, batch.weight) if a is not None]
    return (
        _failure is None
        and all(map(devices.is_on_gpu, arrays))
        and _installed()
        and all(map(_is_readable, arrays))
    )


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per channel, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    return np.asarray(_run("shifted_sums", unit is None, batch, shift, unit))


def extrema(batch: Batch) -> np.ndarray:
    """Per channel, the weight, the minimum and the maximum."""
    return np.asarray(_run("extrema", None, batch))


def apply(
    batch: Batch, affine: Affine, output: Output, out: Array | None = None
) -> tuple[Array, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    if out is not None or devices.dtype_name(output.dtype) not in launch.TYPES:
        return portable.apply(batch, affine, output, out)
    kind = (output.dtype, affine.plain, affine.clip)
    result, suspect = _run("apply", kind, batch, affine, output)
    return result, suspect


def _run(name: str, kind: Hashable, batch: Batch, *arguments: Any) -> Any:
    """The pass of this name, checked first if it is the first of its kind."""
    global _failure
    values = batch.values
    marks = (batch.keep is None and batch.padding is None, batch.weight is None)
    case = (name, kind, str(devices.device(values)), values.dtype, marks)
    with devices.current(values):
        if _failure is None:
            try:
                if case not in _checked:
                    getattr(check, name)(batch, *arguments)
                    _checked.add(case)
                return getattr(passes, name)(batch, *arguments)
            except launch.KernelError as error:
                _failure = " ".join(str(error).split())[:300]
                warn(
                    "sklearn-normkit's GPU kernels do not work here, so it is using "
                    "its portable engine, which gives the same results more slowly. "
                    f"The cause: {error}",
                    RuntimeWarning,
                )
        return getattr(portable, name)(batch, *arguments)


@functools.cache
def _installed() -> bool:
    return find_spec("triton") is not None


def _is_readable(array: Array) -> bool:
    if devices.dtype_name(array.dtype) not in launch.TYPES:
        return False
    if devices.is_tensor(array):
        return devices.has_plain_memory(array) and not array.is_neg()
    steps = (launch.address(array), *array.strides)
    return array.dtype.isnative and not any(step % array.itemsize for step in steps)
