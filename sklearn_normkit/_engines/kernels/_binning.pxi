# The two passes of a quantile fit: values into bins, and values against brackets.

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

# A bin is four numbers: its weight, and the largest of -weight, -value and value. As one
# vector it takes one store, and a table is binned in half the time. NaN changes no end.
cdef extern from *:
    """
    #define NORMKIT_RAISE(end, x) end = (x) > end ? (x) : end
    #define NORMKIT_DROP(bin, x, w) { bin[0] += w; NORMKIT_RAISE(bin[1], -w); \\
        NORMKIT_RAISE(bin[2], -x); NORMKIT_RAISE(bin[3], x); }
    #if defined(__SSE2__)
    #include <emmintrin.h>
    static inline void normkit_drop_float(float* bin, float x) {
        __m128 ends = _mm_mul_ps(_mm_set1_ps(x), _mm_setr_ps(0, 0, -1, 1));
        _mm_storeu_ps(bin, _mm_max_ps(ends, _mm_add_ps(_mm_loadu_ps(bin), _mm_set_ss(1))));
    }
    static inline void normkit_drop_double(double* bin, double x, double w) {
        __m128d sums = _mm_add_pd(_mm_loadu_pd(bin), _mm_set_sd(w));
        _mm_storeu_pd(bin, _mm_max_pd(_mm_set1_pd(-w), sums));
        _mm_storeu_pd(bin + 2, _mm_max_pd(_mm_setr_pd(-x, x), _mm_loadu_pd(bin + 2)));
    }
    #else
    #define normkit_drop_float(bin, x) NORMKIT_DROP((bin), (x), 1.0f)
    #define normkit_drop_double(bin, x, w) NORMKIT_DROP((bin), (x), (w))
    #endif
    """
    void normkit_drop_float(float* bin, float x) nogil
    void normkit_drop_double(double* bin, double x, double w) nogil

cdef enum:
    CELL_SHIFT = 21  # a cell is a float32's sign, exponent and first two digits
    # A channel's 2,048 cells and 4,096 bins, padded so that channels do not contend for
    # the same few places in the cache.
    CELLS = 2048 + 80
    BINS = 4096 + 20
    TIES = 16  # the first bins, which take one given value each
    BRACKETS = 3


cdef void spread_as(real* lanes, const double* row, const Tile* tile) noexcept nogil:
    cdef double[LANES] wide
    cdef Py_ssize_t j
    memset(wide, 0, sizeof(wide))
    spread(wide, row, tile)
    for j in range(tile.size):
        lanes[j] = <real> wide[j]


# Bins ---------------------------------------------------------------------------

cdef inline uint32_t key_of(float offset) noexcept nogil:
    """The bits of a float, changed so that they rise with it."""
    cdef Single single
    single.value = offset + <float> 0  # which makes -0 into 0
    cdef uint32_t negative = <int32_t> single.bits >> 31
    return single.bits ^ (negative | <uint32_t> 0x80000000u)


cdef void bin_strip(
    const Job* job, const Strided* x, const uint32_t* cells, uint32_t ties, real* bins,
    Tile first,
) noexcept nogil:
    """Each step is a loop of its own, so that all but the look-ups vectorize."""
    cdef real[LANES] center, scale, values
    cdef real[TIES][LANES] tie
    cdef double[ROOM] lanes
    cdef const double* weights = lanes
    cdef uint32_t[LANES] channel, keys, places
    cdef Tile tile = first
    cdef Py_ssize_t j, o, rows, width, row_bytes
    cdef uint32_t k, place
    cdef const char* start
    cdef bint more = True
    spread_as(&center[0], job.table, &first)
    spread_as(&scale[0], job.table + job.channels, &first)
    for k in range(ties):
        spread_as(&tie[k][0], job.table + (2 + k) * job.channels, &first)
    for j in range(first.size):
        channel[j], lanes[j] = first.c + j // first.ni % first.nc, 1
    while more:
        start, rows, width = entry(x, tile.o, tile.c, tile.i), tile.no, tile.nc * tile.ni
        if x.outer == width * <int> sizeof(real):
            rows, width = 1, tile.size
        row_bytes = width * sizeof(real)
        for o in range(rows):
            memcpy(&values[o * width], start + o * x.outer, row_bytes)
        for j in range(tile.size):
            keys[j] = key_of(<float> ((values[j] - center[j]) * scale[j]))
            places[j] = channel[j] * CELLS + (keys[j] >> CELL_SHIFT)
        for j in range(tile.size):
            places[j] = cells[places[j]]
        for j in range(tile.size):
            place = (keys[j] >> (CELL_SHIFT - 16) & 0xFFFF) * (places[j] & 0xFFFF) >> 16
            places[j] = (places[j] >> 16) + place
        for k in range(ties):
            for j in range(tile.size):
                place = places[j]
                places[j] = k if values[j] == tie[k][j] else place
        for j in range(tile.size):
            places[j] = 4 * (channel[j] * BINS + places[j])
        if job.weighed:
            weights = weigh(lanes, job, &tile)
        for o in range(rows):
            NORMKIT_PREFETCH(start + (o + 2 * rows) * x.outer)
            NORMKIT_PREFETCH(start + (o + 2 * rows) * x.outer + row_bytes - 1)
            for j in range(o * width, (o + 1) * width):
                if real is float:
                    normkit_drop_float(bins + places[j], values[j])
                else:
                    normkit_drop_double(bins + places[j], values[j], weights[j])
        more = advance(job, &tile)


def fill_bins(x, weight, const double[:, ::1] frame, const uint32_t[:, ::1] cells, bins):
    """Add x, of which each x[o] is contiguous, to bins of its type; with weights, float64.

    A value's cell comes from (value - frame[0]) * frame[1]. The cell's entry holds its
    first bin in the high 16 bits, and its number of bins in the low ones. A value
    equal to frame[2 + k] goes to bin k instead.
    """
    cdef Job job
    cdef Strided strided
    cdef Py_ssize_t strip
    cdef Py_ssize_t[3] shape = x.shape
    cdef Buffer values = borrow_strided(&strided, x)
    cdef Buffer weights = borrow_strided(&job.weight, weight)
    cdef Buffer out = borrow(bins, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    cdef const uint32_t* table = &cells[0, 0]
    cdef uint32_t ties = frame.shape[0] - 2
    cdef Tile first
    borrow_strided(&job.keep, None)
    plan(&job, shape)
    job.weighed, job.table = weights is not None, &frame[0, 0]
    with nogil:
        for strip in range(strips(&job)):
            first = first_tile(&job, strip)
            if values.view.itemsize == 4:
                bin_strip(&job, &strided, table, ties, <float*> out.view.buf, first)
            else:
                bin_strip(&job, &strided, table, ties, <double*> out.view.buf, first)


def count_bytes(const uint8_t[:, :, ::1] x, uint32_t[:, ::1] counts):
    """Add 1 to counts[c, value] for each entry."""
    cdef uint32_t[LANES] row
    cdef Job job
    cdef Tile tile
    cdef Py_ssize_t strip, j
    cdef const uint8_t* values
    cdef uint32_t* table = &counts[0, 0]
    cdef bint more
    plan(&job, &x.shape[0])
    with nogil:
        for strip in range(strips(&job)):
            tile, more = first_tile(&job, strip), True
            for j in range(tile.size):
                row[j] = (tile.c + j // tile.ni % tile.nc) * counts.shape[1]
            while more:
                fetch_ahead(&job, &x[0, 0, 0], tile)
                values = &x[0, 0, 0] + tile.offset
                for j in range(tile.size):
                    table[row[j] + values[j]] += 1
                more = advance(&job, &tile)


def knots_of_bins(
    const double[:, :, :] bins, double unit, bint weighed, const double[::1] shares,
    double[:, :, ::1] knots, double[:, ::1] out,
):
    """The knots are the lowest value, and the highest of some bins. Fill out with the
    unit, the slack, the most weight in a bin of unequal values, and the values seen."""
    cdef double[BINS + 1] value, upto, own
    cdef Py_ssize_t c, j, n, seen, width = knots.shape[2]
    cdef double lightest, heaviest, fullest, factor, total, low, high
    with nogil:
        for c in range(bins.shape[0]):
            lightest, heaviest, fullest, total, n, seen = INFINITY, 0, 0, 0, 0, 0
            for j in range(bins.shape[1] if weighed else 0):
                if -bins[c, j, 2] <= bins[c, j, 3]:
                    lightest = min(lightest, -bins[c, j, 1])
                    heaviest = max(heaviest, bins[c, j, 0])
            out[0, c] = rank_unit(unit * lightest, unit * heaviest)
            factor = unit / out[0, c]
            for j in range(bins.shape[1]):
                low, high = -bins[c, j, 2], bins[c, j, 3]
                if low > high:
                    continue
                # Of a mixed bin's weight, only the least possible is known at each end.
                if low < high and not n:
                    value[0], upto[0], own[0], n = low, 1, 1, 1
                total += bins[c, j, 0] * factor
                value[n], upto[n], own[n] = high, total, low < high
                fullest = max(fullest, bins[c, j, 0] * own[n])
                n, seen = n + 1, seen + 1 + (low < high)
            out[1, c] = choose(
                value, upto, own, n, &shares[0], knots_at(&knots[c, 0, 0], width), width
            )
            out[2, c], out[3, c] = fullest * unit, seen
            if n and (value[0] == -INFINITY or value[n - 1] == INFINITY):
                with gil:
                    return False
    return True
