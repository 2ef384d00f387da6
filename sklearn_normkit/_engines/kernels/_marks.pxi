# Masks and weights, which may be broadcast or strided, laid out as a tile's lanes are.
#
# Lines may be a few entries short, so they are written in whole strokes of a fixed
# size, each of which is one or two instructions. What a stroke writes too much is
# overwritten by the next line, and the lanes have room for that of the last.

from libc.string cimport memchr, memcmp

cdef extern from *:
    """
    #if defined(__AVX2__)
    #include <immintrin.h>
    #define NORMKIT_HAS_SHUFFLE 1
    #define NORMKIT_SHUFFLE(out, marks, order) _mm256_storeu_si256((__m256i*) (out), \
        _mm256_shuffle_epi8( \
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*) (marks))), \
            _mm256_loadu_si256((const __m256i*) (order))))
    #else
    #define NORMKIT_HAS_SHUFFLE 0
    #define NORMKIT_SHUFFLE(out, marks, order)
    #endif
    """
    bint NORMKIT_HAS_SHUFFLE
    # out[j] = marks[order[j]] for a stroke of lanes, out of 16 marks
    void NORMKIT_SHUFFLE(void* out, const char* marks, const uint8_t* order) nogil

cdef enum:
    STROKE = 32  # bytes
    ROOM = 288  # LANES + STROKE

ctypedef fused mark:
    uint8_t
    double

cdef uint8_t[17][LANES] ROW_OF  # [n][j] is the row of lane j, if rows have n entries
ROW_OF = [[j // max(n, 1) for j in range(LANES)] for n in range(17)]


cdef inline void stroke(mark* lanes, mark value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    if mark is uint8_t:
        memset(lanes, value, n)
    else:
        for j in range(n):
            lanes[j] = value


cdef inline void repeat(
    mark* lanes, const char* marks, Py_ssize_t step, Py_ssize_t rows, Py_ssize_t n,
    Py_ssize_t length,
) noexcept nogil:
    """Each row's mark n times, in one stroke of this length."""
    cdef Py_ssize_t o, k
    cdef mark[4] values
    for o in range(rows >> 2):  # four at a time, or the loop takes as long as its body
        for k in range(4):
            values[k] = (<const mark*> (marks + k * step))[0]
        for k in range(4):
            stroke(lanes + k * n, values[k], length)
        lanes, marks = lanes + 4 * n, marks + 4 * step
    for k in range(rows & 3):
        stroke(lanes + k * n, (<const mark*> (marks + k * step))[0], length)


cdef inline void shuffle(
    void* lanes, const char* marks, Py_ssize_t size, Py_ssize_t n
) noexcept nogil:
    """Each of these bytes n times, for n from 2 to 16. It reads 16 past the last."""
    cdef Py_ssize_t j, first
    for j in range(0, size, 32):
        first = ROW_OF[n][j]
        NORMKIT_SHUFFLE(<char*> lanes + j, marks + first, &ROW_OF[n][j - first * n])


cdef inline void lay_line(
    mark* lanes, const char* line, Py_ssize_t step, Py_ssize_t n, const char* last
) noexcept nogil:
    cdef Py_ssize_t j = 0, size = sizeof(mark)
    cdef mark value = (<const mark*> line)[0]
    if step == 0:
        while j < n:
            stroke(lanes + j, value, STROKE // size)
            j += STROKE // size
    elif step == size and last - line >= n * size + STROKE:
        while j < n:
            memcpy(lanes + j, line + j * size, STROKE)
            j += STROKE // size
    else:
        for j in range(n):
            lanes[j] = (<const mark*> (line + j * step))[0]


cdef const mark* laid_out(
    mark* lanes, const Strided* array, const Job* job, const Tile* tile
) noexcept nogil:
    """The tile's entries of the array: where they lie, or copied into lanes."""
    cdef const char* start = entry(array, tile.o, tile.c, tile.i)
    cdef char[16] copied
    cdef bint has_room
    cdef const char* line
    cdef const char* last = array.last
    cdef Py_ssize_t extent, size = sizeof(mark)
    cdef Py_ssize_t o, c, rows = tile.no, lines = tile.nc, n = tile.ni
    cdef Py_ssize_t outer = array.outer, channel = array.channel, step = array.inner
    if n == 1 or channel == step * n:  # all of a row is one line
        lines, n, step = 1, lines * n, channel if n == 1 else step
    if lines == 1 and (n == 1 or outer == step * n):  # and so is all the tile
        rows, n, step = 1, rows * n, outer if n == 1 else step
    extent = (rows - 1) * outer + (lines - 1) * channel + (n - 1) * step
    has_room = outer >= 0 and last - start >= extent + 16
    if 0 < extent < LANES * size and (array.channel or tile.nc == job.channels):
        fetch(start + tile.ahead * size, extent + size)
    if rows * lines == 1 and step == size and last - start >= (tile.span - 1) * size:
        return <const mark*> start
    if NORMKIT_HAS_SHUFFLE and size == outer == lines == 1 and step == 0 and (
        n <= 16 and has_room and rows > 1
    ):
        shuffle(lanes, start, rows * n, n)
    elif lines == 1 and step == 0 and n * size <= 8:  # as a constant, it is one store
        repeat(lanes, start, outer, rows, n, 8 // size)
    elif lines == 1 and step == 0 and n * size <= 16:
        repeat(lanes, start, outer, rows, n, 16 // size)
    elif lines == 1 and step == 0 and n * size <= STROKE:
        repeat(lanes, start, outer, rows, n, STROKE // size)
    elif step == size and n * size <= 16 and channel == 0 and has_room:
        for o in range(rows):  # one short line for all channels
            memcpy(copied, start + o * outer, 16)
            for c in range(lines):
                memcpy(lanes + (o * lines + c) * n, copied, 16)
    else:
        for o in range(rows):
            for c in range(lines):
                line = start + o * outer + c * channel
                lay_line(lanes + (o * lines + c) * n, line, step, n, last)
    return lanes


cdef inline const uint8_t* kept_in(
    uint8_t* lanes, const Job* job, const Tile* tile
) noexcept nogil:
    if job.padding.by_entry:
        return differing(job, tile.offset, tile.span)
    cdef const uint8_t* flags = laid_out(lanes, &job.keep, job, tile)
    cdef Py_ssize_t j
    for j in range(tile.span if job.inverted else 0):
        lanes[j] = flags[j] == 0
    return <const uint8_t*> lanes if job.inverted else flags


cdef inline const double* weigh(
    double* lanes, const Job* job, const Tile* tile
) noexcept nogil:
    """Each entry's weight, or 0 where it is hidden. The job has one of the two."""
    cdef uint8_t[ROOM] flags
    cdef const uint8_t* keep = NULL
    cdef const double* weights = NULL
    cdef double weight
    cdef Py_ssize_t j
    if job.weight.data != NULL:
        weights = laid_out(lanes, &job.weight, job, tile)
    if job.keep.data == NULL:
        return weights
    keep = kept_in(flags, job, tile)
    for j in range(tile.span if weights == NULL else 0):
        lanes[j] = <int> (keep[j] != 0)
    for j in range(0 if weights == NULL else tile.span):
        weight = weights[j]
        lanes[j] = weight if keep[j] else 0
    return lanes


cdef inline number either(number a, number b, int first) noexcept nogil:
    """By their bits: from a conditional, clang makes one load that cannot vectorize."""
    cdef Single p, q
    cdef Double r, s
    if number is float:
        p.value, q.value = a, b
        p.bits = q.bits ^ ((p.bits ^ q.bits) & -first)
        return p.value
    elif number is double:
        r.value, s.value = a, b
        r.bits = s.bits ^ ((r.bits ^ s.bits) & -first)
        return r.value
    else:
        return b ^ ((a ^ b) & -first)


cdef inline const number* without_hidden(
    const Job* job, const number* row, const Tile* tile, const number* neutral,
    number* lanes, int16_t* counts,
) noexcept nogil:
    """The row, with a neutral value for what is hidden, which is counted downwards.
    The loops for plain data can then take it, and need no weights. If there are counts,
    it is NULL where all is hidden."""
    cdef uint8_t[ROOM] flags
    cdef const uint8_t* keep = kept_in(flags, job, tile)
    cdef Py_ssize_t j
    if memchr(keep, 0, tile.size) == NULL:
        return row
    for j in range(0 if counts == NULL else tile.span):
        counts[j] -= keep[j] == 0
    if counts != NULL and not keep[0] and not memcmp(keep, keep + 1, tile.size - 1):
        return NULL
    for j in range(tile.span):
        lanes[j] = either(row[j], neutral[j], keep[j] != 0)
    return lanes


cdef inline const real* without_nan(
    const real* row, Py_ssize_t size, const real* neutral, real* lanes, int32_t* counts
) noexcept nogil:
    cdef real value
    cdef Py_ssize_t j
    for j in range(size):
        value = row[j]
        counts[j] -= value != value
        lanes[j] = either(value, neutral[j], value == value)
    return lanes
