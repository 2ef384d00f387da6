"""The three passes over a batch, each block of it in one kernel."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_normkit._engines import devices, portable, rounding
from sklearn_normkit._engines.batch import Batch, Block, Output
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.gpu import launch
from sklearn_normkit._math import Affine

# Each of a program's 128 threads takes four neighbouring entries from each of four
# rows. With eight rows, the masked kernels ran out of registers.
LANES = 512
HEIGHT = 4
_VECTOR = 4
# The bytes that a lane reads in one program. A summary then writes 24 for the next
# stage, which adds 2% to the traffic, and its running sums stay under 512 terms.
SUMMARY_DEPTH = 2048
TRANSFORM_DEPTH = 1024
# Blocks bound what is allocated beside X: partial results for one that is read where
# it lies, and copies for one that is not.
DIRECT_BYTES = 1 << 32
STAGED_BLOCK = 1 << 22
SHORT_INDICES = (1 << 31) - (1 << 16)


class Walk(NamedTuple):
    """An (outer, channels, inner) block as rows, cut into strips ``LANES`` wide.

    With ``runs``, a strip is one channel, and its rows are the pieces of each run
    along inner. Otherwise a row is ``width`` consecutive entries: as many whole
    samples as fill the lanes. Either way neighbouring lanes read neighbouring memory.
    A program takes ``depth`` rows of one strip, ``HEIGHT`` at a time.
    """

    runs: bool
    width: int
    ratio: int
    """Rows to a run; or, without ``runs``, samples to a row."""
    strips: int
    rows: int
    depth: int

    @classmethod
    def over(cls, values: Array, lane_bytes: int) -> Self:
        outer, channels, inner = values.shape
        depth = _pieces(lane_bytes // values.itemsize, HEIGHT) * HEIGHT
        width = channels * inner
        # Short runs leave lanes idle, but few rows leave many partial results.
        if inner >= 4 * LANES or (2 * inner >= LANES and 2 * outer < depth):
            ratio = _pieces(inner, LANES)
            return cls(True, width, ratio, channels, outer * ratio, depth)
        while width % LANES and (width < LANES or outer >= 2 * depth):
            width, outer = 2 * width, _pieces(outer, 2)
        ratio = width // (channels * inner)
        return cls(False, width, ratio, _pieces(width, LANES), outer, depth)

    @property
    def chunks(self) -> int:
        return _pieces(self.rows, self.depth)


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Per channel, the sums of w, w * d and w * d * d, where d = x * unit - shift."""
    xp = devices.namespace(batch.values)
    shifts = devices.move(shift, batch.values)
    units = None if unit is None else devices.move(unit, batch.values)

    def summarize(block: Block, span: slice) -> Array:
        own = None if units is None else units[span]
        return _summarize(block, (xp.sum,) * 3, shifts[span], own)

    return batch.reduce(summarize, xp.add, _block_size(batch), 1)


def extrema(batch: Batch) -> np.ndarray:
    """Per channel, the weight, the minimum and the maximum."""
    xp = devices.namespace(batch.values)

    def summarize(block: Block, span: slice) -> Array:
        return _summarize(block, (xp.sum, xp.min, xp.max), None, None)

    widen = functools.partial(portable.widen, xp)
    return batch.reduce(summarize, widen, _block_size(batch), 1)


def apply(batch: Batch, affine: Affine, output: Output) -> tuple[Array, bool]:
    """The mapped values, and whether any was infinite or too large for the dtype."""
    values = batch.values
    xp = devices.namespace(values)
    out = xp.empty(values.shape, dtype=output.dtype, device=devices.device(values))
    # The two flags travel with the table, which spares the launch that would zero them.
    table = devices.move(np.append(affine.table, [0.0, 0.0]), values)
    arguments = {
        "table_pitch": batch.channels,
        "flags": table[-2:],
        "low": float(affine.bounds[0]),
        "high": float(affine.bounds[1]),
        "hidden_fill": float(output.hidden_fill),
        "nan_fill": float(output.nan_fill),
        "limit": rounding.largest(output.dtype, xp.float64),
        "PLAIN": bool(affine.plain),
        "CLIP": bool(affine.clip),
    }
    for box in batch.boxes(_block_size(batch)):
        block = batch.block(box)
        target = out[box].reshape(block.values.shape)  # a view, for any box
        arrays = {"x": block.values, "keep": block.keep, "out": target}
        own = {"table": table[box[batch.axis].start :], **arguments}
        _start("transform", Walk.over(block.values, TRANSFORM_DEPTH), arrays, own)
    beyond, spoiled = devices.to_host(arguments["flags"])
    if spoiled:
        rounding.refuse_nan(output.dtype)
    return out, bool(beyond)


def _summarize(
    block: Block, reducers: tuple[Any, ...], shifts: Array | None, units: Array | None
) -> Array:
    x = block.values
    xp, walk = devices.namespace(x), Walk.over(x, SUMMARY_DEPTH)
    _, channels, inner = x.shape
    count = walk.chunks * (channels if walk.runs else walk.width)
    partial = xp.empty((3, count), dtype=xp.float64, device=devices.device(x))
    arrays = {"x": x, "keep": block.keep, "weight": block.weight}
    own = {"shifts": shifts, "units": units, "partial": partial, "partial_size": count}
    _start("summarize", walk, arrays, own)
    parts = partial.reshape(3, -1, channels, 1 if walk.runs else inner)
    pairs = zip(reducers, parts, strict=True)
    return xp.stack([portable.per_channel(xp, reduce, part) for reduce, part in pairs])


def _start(
    kernel: str, walk: Walk, arrays: dict[str, Array | None], own: dict[str, Any]
) -> None:
    x: Array = arrays["x"]
    outer, channels, inner = x.shape
    size = outer * channels * inner
    streamed = {name: arrays[name] for name in ("x", "out") if name in arrays}
    dense = all(map(devices.is_c_ordered, streamed.values()))
    arguments = {
        **arrays,
        **{f"{name}_strides": _strides(array) for name, array in arrays.items()},
        **own,
        "channels": channels,
        "inner": inner,
        "width": walk.width,
        "size": size,
        "ratio": walk.ratio,
        "strips": walk.strips,
        "rows": walk.rows,
        "depth": walk.depth,
        "RUNS": walk.runs,
        "DENSE": dense,
        "BOOLEAN": devices.dtype_name(x.dtype) == "bool",
        "HEIGHT": HEIGHT,
        "LANES": LANES,
    }
    multiples = dict.fromkeys(["width", "size"] + ["inner"] * walk.runs, _VECTOR)
    aligned = dense and not any(arguments[name] % _VECTOR for name in multiples)
    for name in streamed:
        multiples[name] = min(_VECTOR * arguments[name].itemsize, 16)
        aligned &= launch.address(arguments[name]) % multiples[name] == 0
    programs = walk.chunks * walk.strips
    # 32-bit indices take a quarter fewer registers. They must also hold the places of
    # the idle lanes past the end, and the table's eight rows.
    reach = max(map(_reach, arrays.values()))
    reach = max(reach, (size + HEIGHT * walk.width), 8 * own.get("table_pitch", 0))
    reach = max(reach, walk.rows + walk.depth, 3 * own.get("partial_size", 0))
    index = "i32" if reach < SHORT_INDICES else "i64"
    launch.launch(kernel, programs, arguments, index, multiples if aligned else {})


def _reach(array: Array | None) -> int:
    """How many entries apart the two ends of an array lie."""
    if array is None:
        return 0
    steps = zip(array.shape, devices.strides(array), strict=True)
    return sum((length - 1) * abs(stride) for length, stride in steps)


def _strides(array: Array | None) -> tuple[int, ...] | None:
    """In entries, and 0 along the axes on which the array is broadcast."""
    if array is None:
        return None
    steps = zip(array.shape, devices.strides(array), strict=True)
    return tuple(stride if length > 1 else 0 for length, stride in steps)


def _block_size(batch: Batch) -> int:
    values = batch.values
    sample_size = int(np.prod(values.shape[batch.axis :]))
    inner = sample_size // batch.channels
    if (
        batch.expands
        or not batch.is_grouped(values)
        or (inner < 4 * LANES and sample_size > STAGED_BLOCK)  # a result for each lane
    ):
        return STAGED_BLOCK
    return int(DIRECT_BYTES // values.itemsize)


def _pieces(length: int, step: int) -> int:
    return -(-length // step)
