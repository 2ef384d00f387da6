# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True
"""The compiled loops, over one C-contiguous (outer, channels, inner) block.

A block is walked in tiles of up to LANES consecutive entries: several rows of a
narrow table, some channels of a wide one, or a piece of one long run. Entry j of
every tile in a strip belongs to the same channel, so each loop is elementwise over
lanes. That vectorizes in every layout without reordering any sum, and gives the
same bits at any vector width.
"""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define NORMKIT_HAS_AVX2 __builtin_cpu_supports("avx2")
    #else
    #define NORMKIT_HAS_AVX2 0
    #endif
    """
    int NORMKIT_HAS_AVX2

cdef enum:
    LANES = 512
    # A lane is emptied after this many tiles, which bounds its rounding error at
    # 1e-13, and keeps sums of squared bytes and float32 counts exact.
    DEPTH = 1024

ctypedef fused number:
    float
    double
    uint8_t
    int16_t
    uint16_t
    int32_t
    int64_t

ctypedef fused real:
    float
    double

cdef enum Task:
    SUMS
    EXTREMA
    MAP_TO_FLOAT
    MAP_TO_DOUBLE

cdef struct Strided:
    const char* data
    Py_ssize_t outer, channel, inner  # strides in bytes; 0 where it is broadcast

cdef struct Job:
    Task task
    Py_ssize_t outer, channels, inner
    Py_ssize_t tile_outer, tile_channels, tile_inner
    bint guarded  # look at keep, weight and NaN
    bint uniform  # every entry has the same keep and weight
    Strided keep, weight
    const double* table  # per-channel parameters, one row each
    void* out
    bint plain
    double low, high, hidden_fill, nan_fill, peak

cdef struct Tile:
    Py_ssize_t o, c, i  # where it starts
    Py_ssize_t no, nc, ni  # its shape
    Py_ssize_t offset, size

cdef uint8_t KEEP_ALL = 1
cdef double WEIGHT_ONE = 1


# Walking a block ----------------------------------------------------------------

cdef void plan(Job* job, const Py_ssize_t* shape) noexcept nogil:
    job.outer, job.channels, job.inner = shape[0], shape[1], shape[2]
    job.tile_outer = job.tile_channels = 1
    if job.inner > LANES:
        job.tile_inner = LANES // 2
        return
    job.tile_inner = job.inner
    job.tile_channels = min(job.channels, LANES // job.inner)
    if job.tile_channels == job.channels:
        job.tile_outer = min(job.outer, LANES // (job.channels * job.inner))


cdef inline void place(const Job* job, Tile* tile) noexcept nogil:
    tile.no = min(job.tile_outer, job.outer - tile.o)
    tile.nc = min(job.tile_channels, job.channels - tile.c)
    tile.ni = min(job.tile_inner, job.inner - tile.i)
    tile.offset = (tile.o * job.channels + tile.c) * job.inner + tile.i
    tile.size = tile.no * tile.nc * tile.ni


cdef inline Tile first_tile(const Job* job, Py_ssize_t strip) noexcept nogil:
    """The first tile of a strip of channels. No later one is larger."""
    cdef Tile tile
    tile.o, tile.c, tile.i = 0, strip * job.tile_channels, 0
    place(job, &tile)
    return tile


cdef inline bint advance(const Job* job, Tile* tile) noexcept nogil:
    """Move to the strip's next tile; False at its end."""
    tile.i += job.tile_inner
    if tile.i >= job.inner:
        tile.i = 0
        tile.o += job.tile_outer
    place(job, tile)
    return tile.o < job.outer


cdef inline Py_ssize_t strips(const Job* job) noexcept nogil:
    return (job.channels + job.tile_channels - 1) // job.tile_channels


cdef void spread(double* lanes, const double* row, const Tile* tile) noexcept nogil:
    """Give each lane its channel's entry of row."""
    cdef Py_ssize_t o, c, i
    for o in range(tile.no):
        for c in range(tile.nc):
            for i in range(tile.ni):
                lanes[(o * tile.nc + c) * tile.ni + i] = row[tile.c + c]


cdef inline void weigh_line(
    double* w, Py_ssize_t n,
    const char* keep, Py_ssize_t keep_step,
    const char* weight, Py_ssize_t weight_step,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value = (<const double*> weight)[0]
    if weight_step == 0 and keep_step == 0:
        value = value if keep[0] else 0
        for j in range(n):
            w[j] = value
    elif weight_step == 0 and keep_step == 1:
        for j in range(n):
            w[j] = value * <int> (keep[j] != 0)
    elif weight_step == sizeof(double) and keep_step == 0 and keep[0]:
        memcpy(w, weight, n * sizeof(double))
    else:
        for j in range(n):
            value = (<const double*> (weight + j * weight_step))[0]
            w[j] = value * <int> (keep[j * keep_step] != 0)


cdef inline const char* entry(
    const Strided* array, Py_ssize_t o, Py_ssize_t c, Py_ssize_t i
) noexcept nogil:
    return array.data + o * array.outer + c * array.channel + i * array.inner


cdef void weigh(double* w, const Job* job, const Tile* tile) noexcept nogil:
    """Give each lane its entry's weight, or 0 where it is hidden."""
    cdef Py_ssize_t o, c
    cdef const char* keep
    cdef const char* weight
    if job.uniform and (tile.o > 0 or tile.i > 0):
        return
    for o in range(tile.o, tile.o + tile.no):
        if job.inner == 1:
            keep = entry(&job.keep, o, tile.c, 0)
            weight = entry(&job.weight, o, tile.c, 0)
            weigh_line(w, tile.nc, keep, job.keep.channel, weight, job.weight.channel)
            w += tile.nc
            continue
        for c in range(tile.c, tile.c + tile.nc):
            if c > tile.c and job.keep.channel == 0 and job.weight.channel == 0:
                memcpy(w, w - tile.ni, tile.ni * sizeof(double))
            else:
                keep = entry(&job.keep, o, c, tile.i)
                weight = entry(&job.weight, o, c, tile.i)
                weigh_line(w, tile.ni, keep, job.keep.inner, weight, job.weight.inner)
            w += tile.ni


cdef void drain_sum(double* row, number* lanes, const Tile* tile) noexcept nogil:
    """Add each lane to its channel's entry of row, and zero it."""
    cdef Py_ssize_t o, c, i, j = 0
    cdef double total
    for o in range(tile.no):
        for c in range(tile.nc):
            total = 0
            for i in range(tile.ni):
                total += lanes[j]
                lanes[j] = 0
                j += 1
            row[tile.c + c] += total


cdef void drain_range(
    double* low, double* high, const number* lows, const number* highs, const Tile* tile
) noexcept nogil:
    cdef Py_ssize_t o, c, i, j = 0
    for o in range(tile.no):
        for c in range(tile.c, tile.c + tile.nc):
            for i in range(tile.ni):
                low[c] = min(low[c], <double> lows[j])
                high[c] = max(high[c], <double> highs[j])
                j += 1


# Sums ---------------------------------------------------------------------------

cdef void sum_strip(const Job* job, const number* x, Tile first) noexcept nogil:
    cdef double[LANES] shift, weights, s0, s1, s2
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef double d, w
    cdef bint more = True
    spread(shift, job.table, &first)
    for j in range(first.size):
        s0[j] = s1[j] = s2[j] = 0
    while more:
        row = x + tile.offset
        if job.guarded:
            weigh(weights, job, &tile)
            for j in range(tile.size):
                d = row[j] - shift[j]
                w = weights[j]
                w = w if d == d else 0
                d = d if w > 0 else 0
                s0[j] += w
                s1[j] += w * d
                s2[j] += w * d * d
        else:
            for j in range(tile.size):
                d = row[j] - shift[j]
                s1[j] += d
                s2[j] += d * d
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            if job.guarded:
                drain_sum(out, &s0[0], &first)
            drain_sum(out + job.channels, &s1[0], &first)
            drain_sum(out + 2 * job.channels, &s2[0], &first)


cdef void sum_byte_strip(const Job* job, const uint8_t* x, Tile first) noexcept nogil:
    """As sum_strip, in integers; exact, since the shift is a whole number."""
    cdef int32_t[LANES] s1, s2
    cdef double* sums = <double*> job.out + job.channels
    cdef double* squares = sums + job.channels
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const uint8_t* row
    cdef double shift, count = job.outer * job.inner
    cdef bint more = True
    for j in range(first.size):
        s1[j] = s2[j] = 0
    while more:
        row = x + tile.offset
        for j in range(tile.size):
            s1[j] += row[j]
            s2[j] += <uint16_t> (row[j] * row[j])
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(sums, &s1[0], &first)
            drain_sum(squares, &s2[0], &first)
    for j in range(first.c, first.c + first.nc):
        shift = job.table[j]
        squares[j] -= shift * (2 * sums[j] - count * shift)
        sums[j] -= count * shift


# Extrema ------------------------------------------------------------------------

cdef void range_strip(const Job* job, const number* x, Tile first) noexcept nogil:
    """Extrema in the data's own type. NaN loses every comparison, and is counted."""
    cdef number[LANES] lows, highs, nans
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef number value
    cdef bint more = True
    for j in range(first.size):
        nans[j] = 0
        if number in real:
            lows[j], highs[j] = INFINITY, -INFINITY
        else:
            lows[j] = highs[j] = x[first.offset + j]
    while more:
        row = x + tile.offset
        for j in range(tile.size):
            value = row[j]
            lows[j] = value if value < lows[j] else lows[j]
            highs[j] = value if value > highs[j] else highs[j]
            if number in real:
                nans[j] -= <number> 0 if value == value else <number> 1
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out, &nans[0], &first)
    drain_range(out + job.channels, out + 2 * job.channels, &lows[0], &highs[0], &first)


cdef void guarded_range_strip(
    const Job* job, const number* x, Tile first
) noexcept nogil:
    cdef double[LANES] weights, counts, lows, highs
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef double value, w, low, high
    cdef bint more = True
    for j in range(first.size):
        counts[j], lows[j], highs[j] = 0, INFINITY, -INFINITY
    while more:
        row = x + tile.offset
        weigh(weights, job, &tile)
        for j in range(tile.size):
            value, w = row[j], weights[j]
            low = value if w > 0 else INFINITY
            high = value if w > 0 else -INFINITY
            lows[j] = low if low < lows[j] else lows[j]
            highs[j] = high if high > highs[j] else highs[j]
            counts[j] += w if value == value else 0
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out, &counts[0], &first)
    drain_range(out + job.channels, out + 2 * job.channels, &lows[0], &highs[0], &first)


# Transforms ---------------------------------------------------------------------

cdef void map_strip(Job* job, const number* x, real* out, Tile first) noexcept nogil:
    """The steps of Affine. The peak, before clipping, betrays any infinity."""
    cdef double[LANES] unit, origin, width, to_unit, to_origin, to_width, excess
    cdef double[LANES] weights, peaks
    cdef Tile tile = first
    cdef Py_ssize_t j, n = job.channels
    cdef const number* row
    cdef real* result
    cdef double value, t, y, lack
    cdef double low = job.low, high = job.high, nan_fill = job.nan_fill
    cdef real kept, hidden_fill = <real> job.hidden_fill
    cdef bint more = True
    spread(origin, job.table + n, &first)
    spread(width, job.table + 2 * n, &first)
    if not job.plain:
        spread(unit, job.table, &first)
        spread(to_unit, job.table + 4 * n, &first)
        spread(to_origin, job.table + 5 * n, &first)
        spread(to_width, job.table + 6 * n, &first)
        spread(excess, job.table + 7 * n, &first)
        for j in range(first.size):
            to_unit[j] = 1 / to_unit[j]  # exact: a power of two
    for j in range(first.size):
        peaks[j] = 0
    while more:
        row, result = x + tile.offset, out + tile.offset
        if job.plain:
            for j in range(tile.size):
                value = row[j]
                y = (value - origin[j]) / width[j]
                peaks[j] = fabs(y) if fabs(y) > peaks[j] else peaks[j]
                result[j] = <real> (y if value == value else nan_fill)
        else:
            for j in range(tile.size):
                value, lack = row[j], excess[j]
                t = (value * unit[j] - origin[j]) / width[j]
                y = t * to_width[j] + to_origin[j] + (lack if t == 1 else 0)
                y *= to_unit[j]
                peaks[j] = fabs(y) if fabs(y) > peaks[j] else peaks[j]
                y = low if y < low else y
                y = high if y > high else y
                result[j] = <real> (y if value == value else nan_fill)
        if job.guarded:
            weigh(weights, job, &tile)
            for j in range(tile.size):
                kept = result[j]
                result[j] = kept if weights[j] > 0 else hidden_fill
        more = advance(job, &tile)
    for j in range(first.size):
        job.peak = max(job.peak, peaks[j])


cdef void run_typed(Job* job, const number* x) noexcept nogil:
    cdef Py_ssize_t strip
    cdef Tile first
    for strip in range(strips(job)):
        first = first_tile(job, strip)
        if job.task == MAP_TO_FLOAT:
            map_strip(job, x, <float*> job.out, first)
        elif job.task == MAP_TO_DOUBLE:
            map_strip(job, x, <double*> job.out, first)
        elif job.task == EXTREMA and job.guarded:
            guarded_range_strip(job, x, first)
        elif job.task == EXTREMA:
            range_strip(job, x, first)
        elif number is uint8_t and not job.guarded:
            sum_byte_strip(job, <const uint8_t*> x, first)
        else:
            sum_strip(job, x, first)


# The Python side ----------------------------------------------------------------

cdef class Buffer:
    """An array's memory. Typed memoryviews would triple the cost of a one-row call."""

    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef Buffer borrow(array, int flags):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    PyObject_GetBuffer(array, &buffer.view, flags)
    return buffer


cdef Buffer borrow_strided(Strided* target, array, const void* default):
    target.data = <const char*> default
    target.outer = target.channel = target.inner = 0
    if array is None:
        return None
    cdef Buffer buffer = borrow(array, PyBUF_STRIDES)
    cdef const Py_buffer* view = &buffer.view
    target.data = <const char*> view.buf
    target.outer = view.strides[0] if view.shape[0] > 1 else 0
    target.channel = view.strides[1] if view.shape[1] > 1 else 0
    target.inner = view.strides[2] if view.shape[2] > 1 else 0
    return buffer


cdef run(Job* job, x, keep, weight, table, out):
    cdef Buffer values = borrow(x, PyBUF_C_CONTIGUOUS)
    cdef Buffer parameters = borrow(table, PyBUF_C_CONTIGUOUS)
    cdef Buffer result = borrow(out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    # Named so that their memory is held until the function returns.
    cdef Buffer keeps = borrow_strided(&job.keep, keep, &KEEP_ALL)
    cdef Buffer weights = borrow_strided(&job.weight, weight, &WEIGHT_ONE)
    cdef Py_UCS4 kind = x.dtype.kind
    cdef Py_ssize_t size = values.view.itemsize
    cdef const void* data = values.view.buf
    cdef Py_ssize_t[3] shape = [values.view.shape[0], values.view.shape[1], 1]
    if values.view.ndim == 3:
        shape[2] = values.view.shape[2]
    plan(job, shape)
    job.uniform = keeps is None and weights is None
    job.guarded |= not job.uniform
    job.table = <const double*> parameters.view.buf
    job.out = result.view.buf
    with nogil:
        if kind == "f" and size == 4:
            run_typed(job, <const float*> data)
        elif kind == "f":
            run_typed(job, <const double*> data)
        elif size == 1:
            run_typed(job, <const uint8_t*> data)
        elif size == 2 and kind == "u":
            run_typed(job, <const uint16_t*> data)
        elif size == 2:
            run_typed(job, <const int16_t*> data)
        elif size == 4:
            run_typed(job, <const int32_t*> data)
        else:
            run_typed(job, <const int64_t*> data)


cdef summarize(Task task, x, keep, weight, table, out, bint guarded):
    cdef Job job
    cdef Buffer result = borrow(out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    cdef double* rows = <double*> result.view.buf
    cdef Py_ssize_t c, channels = result.view.shape[1]
    cdef bint met_nan = False
    job.task, job.guarded = task, guarded
    for c in range(channels):
        rows[c] = 0
        rows[channels + c] = INFINITY if task == EXTREMA else 0
        rows[2 * channels + c] = -INFINITY if task == EXTREMA else 0
    run(&job, x, keep, weight, table, out)
    if job.guarded:
        return False
    for c in range(channels):
        rows[c] += job.outer * job.inner
        met_nan |= rows[channels + c] != rows[channels + c]
    return met_nan


def shifted_sums(x, keep, weight, shift, out, bint skip_nan):
    """Fill out with the sums of w, w * d and w * d * d, where d is x - shift.

    Returns True if NaN spoiled them, and the call must be repeated with skip_nan.
    """
    return summarize(SUMS, x, keep, weight, shift, out, skip_nan)


def extrema(x, keep, weight, out):
    """Fill out with the weight, the minimum and the maximum of each channel."""
    summarize(EXTREMA, x, keep, weight, out, out, False)


def apply(x, keep, affine, double hidden_fill, double nan_fill, out):
    """Map x into out, which may be x itself, and return the largest magnitude met."""
    cdef Job job
    job.task = MAP_TO_FLOAT if out.itemsize == 4 else MAP_TO_DOUBLE
    job.guarded, job.plain, job.peak = False, affine.plain, 0
    job.low, job.high = -INFINITY, INFINITY
    if affine.clip:
        job.low, job.high = affine.bounds
    job.hidden_fill, job.nan_fill = hidden_fill, nan_fill
    run(&job, x, keep, None, affine.table, out)
    return job.peak


def has_avx2():
    return NORMKIT_HAS_AVX2 != 0
