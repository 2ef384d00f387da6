"""Compiles a kernel and starts it, on an array's own device and current stream.

Triton's just-in-time launcher knows only torch's stream, and compiles again for each
length that is 1 or a multiple of 16. Here every number is a run-time argument, so
the variants of a kernel are few, and can be compiled without a GPU.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array

TYPES = {
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "bf16",
    "bool": "u8",
}
WARPS = 4


class KernelError(RuntimeError):
    """A kernel could not be compiled or started, or gave a wrong result."""


class Variant(NamedTuple):
    """All that a kernel's machine code depends on."""

    kernel: str
    types: tuple[tuple[str, str | tuple[str, ...]], ...]
    constants: tuple[tuple[str, int | None], ...]
    multiples: tuple[tuple[str, int], ...]
    """What some arguments are divisible by, so that loads can be wide."""


def launch(
    kernel: str,
    programs: int,
    arguments: dict[str, Any],
    index: str,
    multiples: dict[str, int],
) -> None:
    """Start ``kernel`` beside the array ``arguments["x"]``, whose device is current.

    Arguments that are None, or named in capitals, are compiled in. Integers have the
    type ``index``.
    """
    x, types, constants, values = arguments["x"], [], [], {}
    for name, value in arguments.items():
        if value is None or name.isupper():
            constants.append((name, value))
        else:
            types.append((name, _type_of(value, index)))
        values[name] = address(value) if hasattr(value, "dtype") else value
    variant = Variant(kernel, tuple(types), tuple(constants), tuple(multiples.items()))
    device, stream = queue(x)
    try:
        loaded(variant, device)(programs, values, stream)
    except Exception as error:  # from Triton, a C compiler, an assembler or a driver
        raise KernelError(f"{type(error).__name__}: {error}") from error


def address(array: Array) -> int:
    """Where the first entry of a tensor or CuPy array lies."""
    return int(array.data_ptr() if devices.is_tensor(array) else array.data.ptr)


def queue(array: Array) -> tuple[int, int]:
    """The index of the array's device, and its library's current stream there."""
    if devices.is_tensor(array):
        stream = sys.modules["torch"].cuda.current_stream(array.device)
        return array.device.index, stream.cuda_stream
    index = array.device.id
    return index, sys.modules["cupy"].cuda.get_current_stream(index).ptr


def compile_for(variant: Variant, target: Any) -> Any:
    """The machine code for a Triton ``GPUTarget``."""
    import triton

    from sklearn_normkit._engines.gpu import kernels

    function, types = getattr(kernels, variant.kernel), dict(variant.types)
    names = function.arg_names
    source = triton.compiler.ASTSource(
        function,
        {name: types.get(name, "constexpr") for name in names},
        dict(variant.constants),
        {
            (names.index(name),): [["tt.divisibility", n]]
            for name, n in variant.multiples
        },
    )
    # A fused multiply-add rounds once where every other engine rounds twice.
    options = {"num_warps": WARPS, "enable_fp_fusion": False}
    return triton.compile(source, target=target, options=options)


@functools.cache
def loaded(variant: Variant, device: int) -> Callable[[int, dict[str, Any], int], None]:
    """A function that starts the kernel. Each device must load a copy of its own."""
    import triton

    kernel = compile_for(variant, triton.runtime.driver.active.get_current_target())
    names = kernel.src.fn.arg_names

    def start(programs: int, values: dict[str, Any], stream: int) -> None:
        # Only the first axis of a grid may be longer than 65,535.
        kernel[programs, 1, 1](*(values[name] for name in names), stream=stream)

    return start


def _type_of(value: Any, index: str) -> str | tuple[str, ...]:
    if isinstance(value, tuple):
        return (index,) * len(value)
    if hasattr(value, "dtype"):
        return "*" + TYPES[devices.dtype_name(value.dtype)]
    return "fp64" if isinstance(value, float) else index
