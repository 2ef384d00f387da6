"""The engine for any array library, written against the array API.

It never branches on the values of an array that may be on a device, so a pass
waits for the device once, when its per-channel result comes home.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from sklearn_normkit._engines import devices, rounding
from sklearn_normkit._engines.batch import Batch, Block, Box, Output
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math import Affine

# Entries per block. Four or five float64 temporaries are alive at once, which makes
# 14 MiB on the host and 160 MiB on a device. In blocks of 2**16, two threads spent so
# long waiting for the GIL that they were slower than one.
HOST_BLOCK = 180_000
DEVICE_BLOCK = 1 << 22
_HOST_THREADS = 2

# The rows of a map's table. The last two exist only in its float32 form.
_UNIT, _ORIGIN, _WIDTH, _, _TO_UNIT, _TO_ORIGIN, _TO_WIDTH, _EXCESS, _REST, _END = (
    range(10)
)
_STEPS = (_UNIT, _ORIGIN, _REST, _WIDTH, _TO_WIDTH, _TO_ORIGIN, _EXCESS, _END, _TO_UNIT)


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per channel, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    parameters = [shift] if unit is None else [shift, unit]
    return _reduce(batch, _sums, devices.namespace(batch.values).add, parameters)


def extrema(batch: Batch) -> np.ndarray:
    """Per channel, the weight, the minimum and the maximum."""
    xp = devices.namespace(batch.values)
    return _reduce(batch, _extremes, functools.partial(widen, xp), [])


def widen(xp: Any, a: Array, b: Array) -> Array:
    """Combine two results of ``extrema``."""
    low, high = xp.minimum(a[1, :], b[1, :]), xp.maximum(a[2, :], b[2, :])
    return xp.stack([a[0, :] + b[0, :], low, high])


class _Reading(NamedTuple):
    """How blocks are summarized."""

    xp: Any
    wide: Any
    axis: int
    guarded: bool
    """Whether anything may be absent, which triples the bytes moved."""

    def over(self, reduce: Callable[..., Array], array: Array) -> Array:
        return per_channel(self.xp, reduce, array, self.axis)


def _reduce(
    batch: Batch,
    summarize: Callable[..., Array],
    combine: Callable[[Array, Array], Array],
    parameters: list[np.ndarray],
) -> np.ndarray:
    values = batch.values
    xp, wide = devices.namespace(values), devices.widest_float(values)
    sharded = devices.is_sharded(values)
    shape = _along_channels(batch) if sharded else (-1, 1)
    rows = [devices.move(row.reshape(shape), values, wide) for row in parameters]

    def run(guarded: bool) -> np.ndarray:
        if sharded:  # whole, since any cut would send data from device to device
            weight = None if batch.weight is None else batch.weight_in(None)
            block = Block(values, batch.keep_in(None, values), weight)
            reading = _Reading(xp, wide, batch.axis, guarded)
            result = _jitted(summarize)(reading, block, *rows)
            return devices.to_host(result).astype(np.float64)
        reading = _Reading(xp, wide, 1, guarded)

        @np.errstate(all="ignore")
        def of_block(block: Block, span: slice) -> Array:
            return summarize(reading, block, *(row[span, :] for row in rows))

        return batch.reduce(of_block, combine, *_blocking(xp))

    marks = (batch.keep, batch.hidden, batch.padding, batch.weight)
    if all(mark is None for mark in marks):
        result = run(guarded=False)
        if not np.isnan(result).any():
            return result
    return run(guarded=True)


def _sums(
    reading: _Reading, block: Block, shift: Array, unit: Array | None = None
) -> Array:
    xp = reading.xp
    d = _promotable(xp, block.values, reading.wide)
    if unit is not None:
        d = d * unit
    if xp is np and d is not block.values:
        d -= shift
    else:
        d = d - shift
    if not reading.guarded:
        first = reading.over(xp.sum, d)
        d *= d
        return xp.stack([_count(xp, block, first), first, reading.over(xp.sum, d)])
    present, w = _presence(xp, d, block)
    d = xp.where(present, d, 0.0)
    count = reading.over(xp.sum, w)
    w = d if block.weight is None else w * d
    return xp.stack([count, reading.over(xp.sum, w), reading.over(xp.sum, w * d)])


def _extremes(reading: _Reading, block: Block) -> Array:
    xp, wide, x = reading.xp, reading.wide, block.values
    if not reading.guarded:
        if xp is not np and not devices.is_floating(x):
            x = xp.astype(x, wide)  # not every library orders every kind of integer
        low, high = (xp.astype(reading.over(f, x), wide) for f in (xp.min, xp.max))
        return xp.stack([_count(xp, block, low), low, high])
    x = xp.astype(x, wide, copy=False)
    present, w = _presence(xp, x, block)
    count = reading.over(xp.sum, w)
    low = reading.over(xp.min, xp.where(present, x, math.inf))
    high = reading.over(xp.max, xp.where(present, x, -math.inf))
    return xp.stack([count, low, high])


def _count(xp: Any, block: Block, like: Array) -> Array:
    return xp.full_like(like, float(math.prod(block.values.shape) // like.shape[0]))


def _presence(xp: Any, x: Array, block: Block) -> tuple[Array, Array]:
    """Where ``x`` counts, and with what weight."""
    present = x == x
    if block.keep is not None:
        present = present & block.keep
    if block.weight is None:
        return present, xp.astype(present, x.dtype)
    present = present & (block.weight > 0)
    return present, xp.where(present, block.weight, 0.0)


def per_channel(
    xp: Any, reduce: Callable[..., Array], block: Array, axis: int = 1
) -> Array:
    """Reduce (outer, channels, inner) to (channels,). A tensor, or an array under
    ``jax.jit``, may have any shape, with its channels along ``axis``.

    NumPy adds rows one by one, which is inexact for many rows and slow for short
    ones. CuPy gives each result one thread block, and uses CUB only for trailing
    axes. Going in stages mends all that.
    """
    if devices.is_tensor(block) or devices.is_traced(block):  # they add in a tree
        return reduce(block, axis=tuple(at for at in range(block.ndim) if at != axis))
    _, channels, inner = block.shape
    if devices.is_cupy(block) and inner >= 64:
        whole = inner // 4096 * 4096
        if whole:
            pieces = xp.reshape(block[..., :whole], (*block.shape[:2], -1, 4096))
            block = xp.concat([reduce(pieces, axis=3), block[..., whole:]], axis=2)
        block, inner = reduce(block, axis=2, keepdims=True), 1
    while block.shape[0] > 256:
        whole = block.shape[0] // 64 * 64
        part = reduce(xp.reshape(block[:whole, ...], (64, -1, channels, inner)), axis=0)
        rest = block[whole:, ...]
        block = xp.concat([part, rest]) if rest.shape[0] else part
    if inner < 64:
        return reduce(reduce(block, axis=0), axis=1)
    return reduce(reduce(block, axis=2), axis=0)


class _Recipe(NamedTuple):
    """All of a transform but its arrays. It is hashable, as ``jax.jit`` needs."""

    xp: Any
    steps: tuple[int, ...]
    bounds: tuple[float, float] | None
    dtype: Any
    hidden_fill: float
    nan_fill: float | None


def apply(
    batch: Batch, affine: Affine, output: Output, out: Array | None = None
) -> tuple[Array, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    values = batch.values
    xp, wide = devices.namespace(values), devices.widest_float(values)
    narrow = xp is not np and wide == xp.float32
    host = float32_table(affine) if narrow else affine.table.copy()
    host[_TO_ORIGIN] += 0.0  # -0 becomes 0, as it would by adding an excess of 0
    if batch.is_traced and (host == host[:, :1]).all():
        host = host[:, :1]  # with no channel axis, no length may be fixed in the trace
    table = devices.move(host.reshape(len(host), *_along_channels(batch)), values, wide)
    recipe = _Recipe(
        xp,
        needed_steps(host, affine.plain),
        affine.bounds if affine.clip else None,
        output.dtype,
        output.hidden_fill,
        None if math.isnan(output.nan_fill) else output.nan_fill,
    )
    integral = rounding.is_integral(output.dtype)
    is_jax, is_tensor = array_api_compat.is_jax_array(values), devices.is_tensor(values)

    # One expression over the whole array, where it is immutable or being recorded.
    if is_jax or batch.is_traced or (is_tensor and not _is_inert(values)):
        # Compiled, it could not refuse NaN on its way to an integer.
        run = _jitted(_mapped) if is_jax and not integral else _mapped
        out, beyond = run(recipe, values, batch.keep_in(None, values), table)
        return out, not devices.is_traced(beyond) and bool(beyond)

    if out is None:
        out = xp.empty(values.shape, dtype=output.dtype, device=devices.device(values))
    direct = (is_tensor or devices.is_cupy(values)) and not integral

    @np.errstate(all="ignore")
    def write(box: Box) -> Array:
        x, own = values[box], table[:, box[batch.axis], ...]
        if direct:
            return _map_into(recipe, x, batch.keep_in(box, x), own, out[box])
        out[box], beyond = _mapped(recipe, x, batch.keep_in(box, x), own)
        return beyond

    size, threads = _blocking(xp)
    flags = list(ordered_map(write, batch.boxes(size), threads))
    return out, bool(flags[0] if len(flags) == 1 else xp.any(xp.stack(flags)))


def map_values(
    xp: Any,
    x: Array,
    table: Array,
    steps: tuple[int, ...] | None = None,
    out: Array | None = None,
) -> Array:
    """The arithmetic that ``Affine`` specifies, short of clipping. It reads no value.

    ``table`` is ``Affine.table`` or its ``float32_table``, shaped so that each row
    broadcasts to the floats ``x``. All the steps are taken, unless ``needed_steps``
    chose some. The last one may write into ``out``, which is then the result.
    """
    taken = steps or tuple(row for row in _STEPS if row < table.shape[0])

    def step(operation: Callable[..., Array], y: Array, row: int) -> Array:
        if row not in taken:
            return y
        if out is not None and row == taken[-1]:
            return operation(y, table[row, ...], out=out)
        return operation(y, table[row, ...])

    t = step(xp.subtract, step(xp.multiply, x, _UNIT), _ORIGIN)
    divide = _jax_divide() if xp.__name__ == "jax.numpy" else xp.divide
    t = step(divide, step(xp.subtract, t, _REST), _WIDTH)
    y = step(xp.add, step(xp.multiply, t, _TO_WIDTH), _TO_ORIGIN)
    if _EXCESS in taken:
        y = y + xp.where(t == 1, table[_EXCESS, ...], 0.0)
    if _END in taken:
        y = xp.where((t <= 1) & (y > table[_END, ...]), table[_END, ...], y)
    return step(xp.divide, y, _TO_UNIT)


def needed_steps(table: np.ndarray, plain: bool) -> tuple[int, ...]:
    """The rows of a table on the host whose steps change anything, in order."""

    def is_needed(row: int) -> bool:
        if row == (_WIDTH if plain else _TO_ORIGIN):  # so that there is always one
            return True
        if row == _END:
            return not plain
        idle = 1 if row in (_UNIT, _WIDTH, _TO_WIDTH, _TO_UNIT) else 0
        return bool(((table[row] != idle) | np.signbit(table[row])).any())

    return tuple(row for row in _STEPS if row < len(table) and is_needed(row))


@np.errstate(all="ignore")
def float32_table(affine: Affine) -> np.ndarray:
    """The table for a device without float64, with two more rows: what rounding
    takes from the source's origin, and the far end of the target."""
    frames = affine.table.reshape(2, 4, -1).copy()
    size = np.maximum(np.abs(frames[:, 1]), frames[:, 2])
    unit = np.select([size > 2.0**100, size < 2.0**-60], [2.0**-30, 2.0**60], 1)
    exact = (frames * unit[:, None]).reshape(8, -1)
    table = exact.astype(np.float32)
    if np.isinf(table).any() or not table[[_UNIT, _WIDTH, _TO_UNIT, _TO_WIDTH]].all():
        raise ValueError(
            "The fitted statistics lie outside the range of float32, and this device "
            "has no float64. Transform on a device that has it."
        )
    end = (exact[_TO_ORIGIN] + exact[_TO_WIDTH] + exact[_EXCESS]).astype(np.float32)
    table[_EXCESS] = end - (table[_TO_ORIGIN] + table[_TO_WIDTH])
    rest = exact[_ORIGIN] - table[_ORIGIN]
    return np.vstack([table, rest, end], dtype=np.float32)


def _mapped(
    recipe: _Recipe, x: Array, keep: Array | None, table: Array
) -> tuple[Array, Array]:
    """The whole transform as one differentiable expression, and its flag."""
    xp = recipe.xp
    if array_api_compat.is_jax_array(table):
        # XLA would fold constants together, and lose what their order preserves.
        table = sys.modules["jax"].lax.optimization_barrier(table)
    y = x = _promotable(xp, x, table.dtype)
    if keep is not None:
        y = xp.where(keep, y, 0.0)  # so that nothing hidden reaches a gradient
    y = map_values(xp, y, table, recipe.steps)
    hides_infinity = recipe.bounds is not None or rounding.is_integral(recipe.dtype)
    flags = [xp.any(xp.isinf(y))] if hides_infinity else []
    y = rounding.rounded(xp, _clipped_and_filled(recipe, y, x, keep), recipe.dtype)
    return y, functools.reduce(xp.logical_or, flags, xp.any(xp.isinf(y)))


def _map_into(
    recipe: _Recipe, x: Array, keep: Array | None, table: Array, out: Array
) -> Array:
    """As ``_mapped``, for libraries that round as they store. Rounding keeps order, so
    clipping and filling can follow it, and move fewer bytes."""
    xp = recipe.xp
    twice = rounding.rounds_twice(xp, table.dtype, out.dtype)
    wide = _promotable(xp, x, table.dtype)
    y = map_values(xp, wide, table, recipe.steps, None if twice else out)
    if twice:
        rounding.round_to_odd(xp, y)
    if y is not out:
        out[...] = y
    if devices.is_tensor(out):  # where isinf takes several passes
        total = out.nansum(dtype=xp.float32 if out.itemsize < 4 else None)
        beyond = ~xp.isfinite(total)
    else:
        beyond = xp.any(xp.isinf(out))
    near = functools.partial(rounding.nearest, dtype=out.dtype)
    recipe = recipe._replace(
        bounds=recipe.bounds and (near(recipe.bounds[0]), near(recipe.bounds[1])),
        hidden_fill=near(recipe.hidden_fill),
        nan_fill=recipe.nan_fill and near(recipe.nan_fill),
    )
    y = _clipped_and_filled(recipe, out, x, keep)
    if y is not out:
        out[...] = y
    return beyond


def _clipped_and_filled(
    recipe: _Recipe, y: Array, x: Array, keep: Array | None
) -> Array:
    xp = recipe.xp
    if recipe.bounds is not None:
        low, high = recipe.bounds
        if devices.is_tensor(y):
            y = y.clamp(low, high)
        else:  # JAX's own clip halves the gradient at a bound
            y = xp.where(y < low, low, xp.where(y > high, high, y))
    if recipe.nan_fill is not None:
        y = xp.where(xp.isnan(x), recipe.nan_fill, y)
    return y if keep is None else xp.where(keep, y, recipe.hidden_fill)


@functools.cache
def _jax_divide() -> Any:
    """A division whose quotient is on the right side of 1, and is 1 where it should."""
    jax = sys.modules["jax"]
    xp = jax.numpy

    def divide(t: Array, width: Array) -> Array:
        # XLA multiplies by the reciprocal of a divisor that it sees to be broadcast.
        # This one seems to depend on t, though infinity has one quotient by either.
        quotient = t / xp.where(t == math.inf, 2 * width, width)
        # And on a GPU, its float32 division may be off in the last place.
        quotient = xp.minimum(quotient, xp.where(t <= width, 1, math.inf))
        return xp.maximum(quotient, xp.where(t >= width, 1, -math.inf))

    function = jax.custom_jvp(divide)
    function.defjvps(lambda tangent, quotient, t, width: tangent / width, None)
    return function


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    """``function`` fused by XLA into one pass. Its first argument holds no array."""
    return sys.modules["jax"].jit(function, static_argnums=0)


def _is_inert(tensor: Array) -> bool:
    return devices.has_plain_memory(tensor) and not tensor.requires_grad


def _promotable(xp: Any, x: Array, wide: Any) -> Array:
    """``x`` fit to meet ``wide`` numbers. A device widens most as it reads them."""
    if xp is not np:
        name = devices.dtype_name(x.dtype)
        if name.startswith("float") or (
            devices.is_tensor(x) and name in ("bfloat16", "uint8")
        ):
            return x
    return xp.astype(x, wide, copy=False)


def _along_channels(batch: Batch) -> tuple[int, ...]:
    """The shape in which one number per channel broadcasts to the values."""
    return (-1, *[1] * (batch.values.ndim - batch.axis - 1))


def _blocking(xp: Any) -> tuple[int, int]:
    """The block size, and the most threads. Other libraries run their own."""
    return (HOST_BLOCK, _HOST_THREADS) if xp is np else (DEVICE_BLOCK, 1)
