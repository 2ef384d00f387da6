# Triton compiles annotations too, so only its own are here.
# mypy: ignore-errors
"""The Triton kernels. ``passes.Walk`` says how they go over a block.

A program keeps to one strip, in which each lane has one channel throughout. So its
parameters are loaded once, and its sums need no atomics and come out the same on
every run. Indices are as wide as the integer arguments.
"""

import triton
import triton.language as tl


@triton.jit
def summarize(
    x,
    x_strides,
    keep,
    keep_strides,
    weight,
    weight_strides,
    shifts,
    units,
    partial,
    partial_size,
    channels,
    inner,
    width,
    size,
    ratio,
    strips,
    rows,
    depth,
    RUNS: tl.constexpr,
    DENSE: tl.constexpr,
    BOOLEAN: tl.constexpr,
    HEIGHT: tl.constexpr,
    LANES: tl.constexpr,
):
    """Each strip's weight, and its two sums about ``shifts`` or, without any, its
    minimum and maximum."""
    chunk, column, lanes = _strip(channels, inner, strips, RUNS, LANES)
    total = tl.zeros([LANES], tl.float64)
    if shifts is not None:
        first, second = total, total
        shift = tl.load(shifts + lanes[1])
        if units is not None:
            unit = tl.load(units + lanes[1])
    else:
        first, second = total + float("inf"), total - float("inf")

    for row in range(chunk * depth, tl.minimum(chunk * depth + depth, rows), HEIGHT):
        flat, starts, present = _tile(
            row, column, lanes, inner, width, size, ratio, RUNS, HEIGHT, LANES
        )
        at = flat if DENSE else _offsets(starts, lanes, x_strides)
        value = _exact(tl.load(x + at, present), BOOLEAN)
        if weight is not None:
            w = tl.load(weight + _offsets(starts, lanes, weight_strides), present)
        if keep is not None:
            kept = tl.load(keep + _offsets(starts, lanes, keep_strides), present)
            present &= kept != 0
        present &= value == value
        if weight is not None:
            present &= w > 0
            w = tl.where(present, w, 0.0)
            total += tl.sum(w, 0)
        else:
            total += tl.sum(present.to(tl.int32), 0).to(tl.float64)

        if shifts is not None:
            d = value.to(tl.float64)
            if units is not None:
                d *= unit
            d = tl.where(present, d - shift, 0.0)
            term = d if weight is None else w * d
            first += tl.sum(term, 0)
            second += tl.sum(term * d, 0)
        else:
            low = tl.min(tl.where(present, value, float("inf")), 0)
            high = tl.max(tl.where(present, value, -float("inf")), 0)
            first = tl.minimum(first, low.to(tl.float64))
            second = tl.maximum(second, high.to(tl.float64))

    if RUNS:
        place = partial + tl.program_id(0)
        tl.store(place, tl.sum(total, 0))
        if shifts is not None:
            tl.store(place + partial_size, tl.sum(first, 0))
            tl.store(place + 2 * partial_size, tl.sum(second, 0))
        else:
            tl.store(place + partial_size, tl.min(first, 0))
            tl.store(place + 2 * partial_size, tl.max(second, 0))
    else:
        place, real = partial + chunk * width + column, column < width
        tl.store(place, total[None, :], real)
        tl.store(place + partial_size, first[None, :], real)
        tl.store(place + 2 * partial_size, second[None, :], real)


@triton.jit
def transform(
    x,
    x_strides,
    keep,
    keep_strides,
    out,
    out_strides,
    table,
    table_pitch,
    flags,
    low,
    high,
    hidden_fill,
    nan_fill,
    limit,
    channels,
    inner,
    width,
    size,
    ratio,
    strips,
    rows,
    depth,
    PLAIN: tl.constexpr,
    CLIP: tl.constexpr,
    RUNS: tl.constexpr,
    DENSE: tl.constexpr,
    BOOLEAN: tl.constexpr,
    HEIGHT: tl.constexpr,
    LANES: tl.constexpr,
):
    """The steps of ``Affine``. The first flag is raised by a result beyond ``limit``,
    and the second by NaN that is bound for an integer."""
    chunk, column, lanes = _strip(channels, inner, strips, RUNS, LANES)
    own = table + lanes[1]
    origin, divisor = tl.load(own + table_pitch), tl.load(own + 2 * table_pitch)
    if not PLAIN:
        unit = tl.load(own)
        per_unit = 1.0 / tl.load(own + 4 * table_pitch)  # exact: a power of two
        to_origin = tl.load(own + 5 * table_pitch)
        to_width = tl.load(own + 6 * table_pitch)
        excess = tl.load(own + 7 * table_pitch)
    beyond = tl.zeros([LANES], tl.int32)
    spoiled = tl.zeros([LANES], tl.int32)

    for row in range(chunk * depth, tl.minimum(chunk * depth + depth, rows), HEIGHT):
        flat, starts, real = _tile(
            row, column, lanes, inner, width, size, ratio, RUNS, HEIGHT, LANES
        )
        at = flat if DENSE else _offsets(starts, lanes, x_strides)
        value = _exact(tl.load(x + at, real), BOOLEAN)
        shown = real
        if keep is not None:
            shown &= tl.load(keep + _offsets(starts, lanes, keep_strides), real) != 0

        # Triton's division is approximate in float32, but IEEE's in float64.
        if PLAIN:
            y = (value.to(tl.float64) - origin) / divisor
        else:
            t = (value.to(tl.float64) * unit - origin) / divisor
            y = (t * to_width + to_origin + tl.where(t == 1, excess, 0.0)) * per_unit
        beyond |= tl.max((shown & (tl.abs(y) > limit)).to(tl.int32), 0)
        if CLIP:
            y = tl.where(y < low, low, tl.where(y > high, high, y))
        y = tl.where(value == value, y, nan_fill)
        if keep is not None:
            y = tl.where(shown, y, hidden_fill)
        if out.dtype.element_ty.is_int():
            spoiled |= tl.max((real & (y != y)).to(tl.int32), 0)
        at = flat if DENSE else _offsets(starts, lanes, out_strides)
        tl.store(out + at, _rounded(y, out.dtype.element_ty), real)

    # Programs may race here, but all write the same number.
    tl.store(flags, 1.0, tl.max(beyond, 0) != 0)
    if out.dtype.element_ty.is_int():
        tl.store(flags + 1, 1.0, tl.max(spoiled, 0) != 0)


@triton.jit
def _strip(
    channels,
    inner,
    strips,
    RUNS: tl.constexpr,
    LANES: tl.constexpr,
):
    """This program's chunk of rows, its columns, and how far along (outer, channels,
    inner) each lane lies from the start of a row."""
    program = tl.program_id(0).to(inner.dtype)
    strip = program % strips
    column = tl.arange(0, LANES).to(inner.dtype)[None, :]
    if RUNS:
        lanes = (0, strip, column)
    else:
        column += strip * LANES
        run = column // inner
        lanes = (run // channels, run % channels, column % inner)
    return program // strips, column, lanes


@triton.jit
def _tile(
    first,
    column,
    lanes,
    inner,
    width,
    size,
    ratio,
    RUNS: tl.constexpr,
    HEIGHT: tl.constexpr,
    LANES: tl.constexpr,
):
    """For the rows from ``first``: each entry's place in C order, where each row
    starts along outer and inner, and which entries exist."""
    row = first + tl.arange(0, HEIGHT).to(inner.dtype)[:, None]
    if RUNS:
        starts = (row // ratio, row % ratio * LANES)
        run = starts[0] * width + lanes[1] * inner
        flat = run + starts[1] + column
        real = (run < size) & (starts[1] + column < inner)
    else:
        starts = (row * ratio, 0)
        flat = row * width + column
        real = (column < width) & (flat < size)
    return flat, starts, real


@triton.jit
def _offsets(starts, lanes, strides):
    of_rows = starts[0] * strides[0] + starts[1] * strides[2]
    of_lanes = lanes[0] * strides[0] + lanes[1] * strides[1] + lanes[2] * strides[2]
    return of_rows + of_lanes


@triton.jit
def _exact(value, BOOLEAN: tl.constexpr):
    """In float32 if that holds it, since most GPUs compare float64 slowly."""
    if BOOLEAN:
        result = (value != 0).to(tl.float32)
    elif value.dtype.is_bf16():
        bits = value.to(tl.uint16, bitcast=True).to(tl.uint32)
        result = (bits << 16).to(tl.float32, bitcast=True)
    elif value.dtype.is_fp32() or value.dtype.primitive_bitwidth <= 16:
        result = value.to(tl.float32)
    else:
        result = value.to(tl.float64)
    return result


@triton.jit
def _rounded(y, DTYPE: tl.constexpr):
    """float64 at the nearest value of ``DTYPE``, ties to even."""
    if DTYPE.is_int():
        result = _to_integer(y, DTYPE)
    elif DTYPE.primitive_bitwidth > 16:
        result = y.to(DTYPE)
    else:
        # Rounding to odd in float32 keeps all that a second rounding needs (Boldo and
        # Melquiond, 2008), and asks for no conversion that some GPU lacks.
        single = y.to(tl.float32)
        near, bits = single.to(tl.float64), single.to(tl.uint32, bitcast=True)
        bits -= (tl.abs(near) > tl.abs(y)).to(tl.uint32)
        bits |= (near != y).to(tl.uint32)
        if DTYPE.is_fp16():
            result = bits.to(tl.float32, bitcast=True).to(tl.float16)
        else:
            half = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            half = tl.where(single == single, half, 0x7FC0)
            result = half.to(tl.uint16).to(DTYPE, bitcast=True)
    return result


@triton.jit
def _to_integer(y, DTYPE: tl.constexpr):
    # A sum with 2**52 has no bits below the point, and so rounds ties to even.
    size = tl.abs(y)
    size = tl.where(size < 2.0**52, (size + 2.0**52) - 2.0**52, size)
    y = tl.where(y < 0, -size, size)
    lowest = tl.full([1, 1], DTYPE.get_int_min_value(), DTYPE)
    highest = tl.full([1, 1], DTYPE.get_int_max_value(), DTYPE)
    # The largest integer may round up as a float, and converting that is undefined.
    below, above = y <= lowest.to(tl.float64), y >= highest.to(tl.float64)
    whole = tl.where(below | above | (y != y), 0.0, y).to(DTYPE)
    return tl.where(below, lowest, tl.where(above, highest, whole))
