"""Runs the three passes over a batch on a GPU, with one kernel for each block."""

import functools
from collections.abc import Callable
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
# A kernel uses 32-bit indices if all of them stay below this.
SHORT_INDICES = (1 << 31) - (1 << 16)
# The widest load or store that one thread can make.
_MAX_VECTOR_BYTES = 16
# A summary has three numbers per channel, and the table of a map has eight.
_SUMMARY_ROWS = 3
_TABLE_ROWS = 8


class Walk(NamedTuple):
    """How the programs of a kernel share a block of shape (outer, channels, inner).

    A run is the ``inner`` entries of one channel at one index of outer. The block is
    seen as rows, which are cut into strips ``LANES`` entries wide. A program takes one
    chunk: ``depth`` rows of one strip, ``HEIGHT`` at a time.

    If it goes ``along_runs``, a strip is one channel, and its rows are the pieces of
    each run. Otherwise a row is ``width`` consecutive entries: as many whole samples as
    fill the lanes. Either way neighbouring lanes read neighbouring memory.
    """

    along_runs: bool
    width: int
    """The entries in a row; or, along runs, in a sample."""
    ratio: int
    """The samples in a row; or, along runs, the rows in a run."""
    n_strips: int
    n_rows: int
    depth: int

    @classmethod
    def over(cls, values: Array, bytes_per_lane: int) -> Self:
        """Plan how a kernel's programs divide an (outer, channels, inner) block.

        The kernel sees the block as rows, and cuts those into strips ``LANES`` entries
        wide. A program reads ``depth`` rows of one strip, about ``bytes_per_lane`` from
        each column. There are two layouts.

        ``along_runs`` serves a long inner axis. A run is ``values[i, channel, :]``, and
        is cut into ``ratio`` rows, so each strip is one channel. Otherwise a row is
        ``ratio`` whole samples ``values[i]``, which are ``width`` entries together.
        """
        outer, n_channels, inner = values.shape
        # The depth is rounded up to a whole number of steps of HEIGHT rows.
        depth = _ceil_div(bytes_per_lane // values.itemsize, HEIGHT) * HEIGHT
        sample_size = n_channels * inner

        # Runs that fill only part of a row leave lanes idle. But rows of samples need a
        # partial result for each column, which costs too much if there are few samples.
        # So then runs serve as soon as they fill half a row.
        has_few_rows = 2 * outer < depth
        if _is_long_run(inner) or (2 * inner >= LANES and has_few_rows):
            rows_per_run = _ceil_div(inner, LANES)
            return cls(
                along_runs=True,
                width=sample_size,
                ratio=rows_per_run,
                n_strips=n_channels,
                n_rows=outer * rows_per_run,
                depth=depth,
            )

        # The samples in a row are doubled until its width is a multiple of LANES, so
        # that no lane is idle. Once the width has reached LANES, the doubling also
        # stops if it would leave fewer than ``depth`` rows.
        width = sample_size
        n_rows = outer
        while width % LANES and (width < LANES or n_rows >= 2 * depth):
            width *= 2
            n_rows = _ceil_div(n_rows, 2)
        return cls(
            along_runs=False,
            width=width,
            ratio=width // sample_size,
            n_strips=_ceil_div(width, LANES),
            n_rows=n_rows,
            depth=depth,
        )

    @property
    def n_chunks(self) -> int:
        """The number of programs that share each strip."""
        return _ceil_div(self.n_rows, self.depth)


def shifted_sums(
    batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
) -> np.ndarray:
    """Return the sums of w, w * d and w * d * d, in shape (3, n_channels).

    Here w is the weight of a value x, and d is ``x * unit - shift``. Both ``shift`` and
    ``unit`` have one entry per channel, and a ``unit`` of None is 1.
    """
    xp = devices.namespace(batch.values)
    shifts = devices.move(shift, batch.values)
    units = None
    if unit is not None:
        units = devices.move(unit, batch.values)

    def sum_block(block: Block, channels: slice) -> Array:
        """Return the three sums of a block, which holds these channels of the batch."""
        block_units = None if units is None else units[channels]
        reducers = (xp.sum, xp.sum, xp.sum)
        return _summarize_block(block, reducers, shifts[channels], block_units)

    return batch.reduce(sum_block, xp.add, _block_size(batch), threads=1)


def extrema(batch: Batch) -> np.ndarray:
    """Return the weight, the minimum and the maximum, in shape (3, n_channels)."""
    xp = devices.namespace(batch.values)

    # Batch.reduce passes each block's slice of channels, which is not needed here.
    def find_block_extrema(block: Block, channels: slice) -> Array:
        reducers = (xp.sum, xp.min, xp.max)
        # Without shifts, the kernel finds extrema instead of sums.
        return _summarize_block(block, reducers, shifts=None, units=None)

    merge = functools.partial(portable.merge_extrema, xp)
    return batch.reduce(find_block_extrema, merge, _block_size(batch), threads=1)


def apply(batch: Batch, affine: Affine, output: Output) -> tuple[Array, bool]:
    """Return the mapped values, and whether any was too large for the output's dtype.

    An infinite result counts as too large. NaN in an integer dtype is an error.
    """
    values = batch.values
    xp = devices.namespace(values)
    out = xp.empty(values.shape, dtype=output.dtype, device=devices.device(values))
    # The kernel sets two flags: for overflow, and for NaN in an integer dtype. They are
    # appended to the map's flattened (8, channels) table as zeros, so that one copy to
    # the device also clears them.
    flat_table = devices.move(np.append(affine.table, [0.0, 0.0]), values)
    flags = flat_table[-2:]
    shared_arguments = {
        "table_pitch": batch.channels,
        "flags": flags,
        "low": float(affine.bounds[0]),
        "high": float(affine.bounds[1]),
        "hidden_fill": float(output.hidden_fill),
        "nan_fill": float(output.nan_fill),
        "limit": rounding.largest_finite(output.dtype, xp.float64),
        "PLAIN": bool(affine.plain),
        "CLIP": bool(affine.clip),
    }
    # A box is a tuple of slices, and its block has shape (outer, channels, inner).
    for box in batch.boxes(_block_size(batch)):
        block = batch.block(box)
        # This is a view for any box, so the kernel writes into out.
        block_out = out[box].reshape(block.values.shape)
        arrays = {"x": block.values, "keep": block.keep, "out": block_out}
        first_channel = box[batch.axis].start
        # The kernel finds parameter k of its channel c at table[k * table_pitch + c].
        arguments = {"table": flat_table[first_channel:], **shared_arguments}
        _start("transform", Walk.over(block.values, TRANSFORM_DEPTH), arrays, arguments)

    exceeds_limit, has_nan_for_integer = devices.to_host(flags)
    if has_nan_for_integer:
        rounding.refuse_nan(output.dtype)
    return out, bool(exceeds_limit)


def _summarize_block(
    block: Block,
    reducers: tuple[Callable[..., Array], ...],
    shifts: Array | None,
    units: Array | None,
) -> Array:
    """Return the summary of one block, in shape (3, n_channels), on its device.

    The rows are the sums of w, w * d and w * d * d, where w is the weight and d is
    ``x * units - shifts``. If ``shifts`` is None, they are the weight, the minimum and
    the maximum. The kernel leaves many partial results for each row, which that row's
    function in ``reducers`` then combines.
    """
    x = block.values
    xp = devices.namespace(x)
    walk = Walk.over(x, SUMMARY_DEPTH)
    _, n_channels, inner = x.shape
    # A program is one parallel instance of the kernel, and walk.n_chunks of them share
    # the same columns. A run is the ``inner`` entries of x[i, channel].
    if walk.along_runs:
        # A program reads one channel, so it combines its own lanes into one result.
        n_partials = walk.n_chunks * n_channels
        partials_per_run = 1
    else:
        # A program reads many channels, so it writes a result for each column.
        n_partials = walk.n_chunks * walk.width
        partials_per_run = inner
    device = devices.device(x)
    partials = xp.empty((_SUMMARY_ROWS, n_partials), dtype=xp.float64, device=device)

    arrays = {"x": x, "keep": block.keep, "weight": block.weight}
    arguments = {
        "shifts": shifts,
        "units": units,
        "partial": partials,
        "partial_size": n_partials,
    }
    _start("summarize", walk, arrays, arguments)

    # Each row of partial results gets the shape (any, channels, any), like a block.
    partials = partials.reshape(_SUMMARY_ROWS, -1, n_channels, partials_per_run)
    rows = [
        portable.reduce_per_channel(xp, reducer, row_partials)
        for reducer, row_partials in zip(reducers, partials, strict=True)
    ]
    return xp.stack(rows)


def _start(
    kernel: str,
    walk: Walk,
    arrays: dict[str, Array | None],
    kernel_arguments: dict[str, Any],
) -> None:
    """Start the kernel of this name on a block of shape (outer, channels, inner).

    ``arrays`` holds the block's values as "x", and by name the other arrays that
    broadcast to it, or None for any that it lacks. ``kernel_arguments`` holds the
    arguments that only this kernel takes. This adds those that all kernels take: the
    shape, the strides, and ``walk``, which says how the programs divide the block.
    """
    x: Array = arrays["x"]
    outer, n_channels, inner = x.shape
    size = outer * n_channels * inner
    # These have the block's full shape. If they lie in C order, the kernel needs no
    # strides for them, and may load or store several entries at once.
    full_arrays = {"x": x}
    if "out" in arrays:
        full_arrays["out"] = arrays["out"]
    is_dense = all(map(devices.is_c_ordered, full_arrays.values()))
    arguments = {
        **arrays,
        **{f"{name}_strides": _entry_strides(array) for name, array in arrays.items()},
        **kernel_arguments,
        "channels": n_channels,
        "inner": inner,
        "width": walk.width,
        "size": size,
        "ratio": walk.ratio,
        "strips": walk.n_strips,
        "rows": walk.n_rows,
        "depth": walk.depth,
        "RUNS": walk.along_runs,
        "DENSE": is_dense,
        "BOOLEAN": devices.dtype_name(x.dtype) == "bool",
        "HEIGHT": HEIGHT,
        "LANES": LANES,
    }
    multiples = _find_alignment(arguments, full_arrays) if is_dense else {}

    # 32-bit indices take a quarter fewer registers, so they are used if every index
    # fits. In order, these bound the offsets in each array, the flat indices and the
    # row numbers (a program may compute both past the end), and the offsets in the
    # table of parameters and in the partial results.
    largest_index = max(
        *map(_span, arrays.values()),
        size + HEIGHT * walk.width,
        walk.n_rows + walk.depth,
        _TABLE_ROWS * kernel_arguments.get("table_pitch", 0),
        _SUMMARY_ROWS * kernel_arguments.get("partial_size", 0),
    )
    index_type = "i32" if largest_index < SHORT_INDICES else "i64"
    n_programs = walk.n_chunks * walk.n_strips
    launch.launch(kernel, n_programs, arguments, index_type, multiples)


def _find_alignment(
    arguments: dict[str, Any], full_arrays: dict[str, Array]
) -> dict[str, int]:
    """Return a number that each of some kernel arguments is divisible by, by name.

    For example, ``{"width": 4, "size": 4, "x": 16}`` promises that two lengths are
    multiples of 4, and the address of x a multiple of 16. The compiler can then load or
    store ``_VECTOR`` entries of the C-ordered ``full_arrays`` at once. If any argument
    is not divisible, the result is empty, since each different result needs a
    compilation of its own.
    """
    multiples = {"width": _VECTOR, "size": _VECTOR}
    # With RUNS, the kernel reads each x[i, channel, :] apart, at a multiple of inner.
    if arguments["RUNS"]:
        multiples["inner"] = _VECTOR
    if any(arguments[name] % _VECTOR for name in multiples):
        return {}
    for name, array in full_arrays.items():
        vector_bytes = min(_VECTOR * array.itemsize, _MAX_VECTOR_BYTES)
        if launch.address(array) % vector_bytes:
            return {}
        multiples[name] = vector_bytes
    return multiples


def _span(array: Array | None) -> int:
    """Return how many entries apart an array's two ends lie in memory; 0 for None."""
    if array is None:
        return 0
    axes = zip(array.shape, devices.strides(array), strict=True)
    return sum((length - 1) * abs(stride) for length, stride in axes)


def _entry_strides(array: Array | None) -> tuple[int, ...] | None:
    """Return an array's strides in entries, or None if there is no array.

    An axis of length 1 gets the stride 0, which broadcasts it.
    """
    if array is None:
        return None
    axes = zip(array.shape, devices.strides(array), strict=True)
    return tuple(stride if length > 1 else 0 for length, stride in axes)


def _block_size(batch: Batch) -> int:
    """Return how many entries a block of this batch may have.

    A block may be huge if the kernel reads it in place. It is kept small if it needs
    temporary memory in proportion to its size: copies of the values, the mask or the
    weights, or partial results.
    """
    values = batch.values
    # copies_marks says that the mask or the weights may be copied, and has_block_view
    # that the values can be reshaped to (outer, channels, inner) without a copy.
    needs_copies = batch.copies_marks or not batch.has_block_view(values)
    sample_size = int(np.prod(values.shape[batch.axis :]))
    inner = sample_size // batch.channels
    # Unless inner is long, the kernel writes a partial result per entry of a sample.
    has_many_partials = not _is_long_run(inner) and sample_size > STAGED_BLOCK
    if needs_copies or has_many_partials:
        return STAGED_BLOCK
    return int(DIRECT_BYTES // values.itemsize)


def _is_long_run(inner: int) -> bool:
    """Whether runs of this length are always walked along, since few lanes idle."""
    return inner >= 4 * LANES


def _ceil_div(length: int, step: int) -> int:
    """Return ``length / step``, rounded up."""
    return -(-length // step)
