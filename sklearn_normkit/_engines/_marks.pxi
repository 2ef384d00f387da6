# Masks and weights, which may be broadcast or strided, laid out as a tile's lanes are.
#
# Lines may be a few entries short, so they are written in whole strokes of a fixed
# size, each of which is one or two instructions. What a stroke writes too much is
# overwritten by the next line, and the lanes have room for that of the last.

from libc.string cimport memcpy, memset

cdef enum:
    STROKE = 32  # bytes
    ROOM = 288  # LANES + STROKE

ctypedef fused mark:
    uint8_t
    double


cdef inline void lay_line(
    mark* lanes, const char* line, Py_ssize_t step, Py_ssize_t n, const char* last
) noexcept nogil:
    cdef Py_ssize_t j = 0, size = sizeof(mark)
    cdef mark value = (<const mark*> line)[0]
    if step == 0:
        while j < n:
            if mark is uint8_t:
                memset(lanes + j, value, STROKE)
            else:
                lanes[j] = lanes[j + 1] = lanes[j + 2] = lanes[j + 3] = value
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
    cdef const char* last = array.last
    cdef Py_ssize_t o, c, rows = tile.no, lines = tile.nc, n = tile.ni
    cdef Py_ssize_t outer = array.outer, channel = array.channel, step = array.inner
    if n == 1 or channel == step * n:  # all of a row is one line
        lines, n, step = 1, lines * n, channel if n == 1 else step
    if lines == 1 and (n == 1 or outer == step * n):  # and so is all the tile
        rows, n, step = 1, rows * n, outer if n == 1 else step
    if rows * lines == 1 and step == sizeof(mark):
        return <const mark*> start
    if lines == 1 and step == 0 and n <= 8 and n * sizeof(mark) <= STROKE:
        for o in range(rows):  # one short stroke each
            if mark is uint8_t:
                memset(lanes + o * n, start[o * outer], 8)
            else:
                lay_line(lanes + o * n, start + o * outer, 0, 1, last)
        return lanes
    for o in range(rows):
        for c in range(lines):
            lay_line(
                lanes + (o * lines + c) * n, start + o * outer + c * channel, step, n, last
            )
    return lanes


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
    keep = laid_out(&flags[0], &job.keep, job, tile)
    for j in range(tile.size if weights == NULL else 0):
        lanes[j] = <int> (keep[j] != 0)
    for j in range(0 if weights == NULL else tile.size):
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
    The loops for plain data can then take it, and need no weights."""
    cdef uint8_t[ROOM] flags
    cdef const uint8_t* keep = laid_out(&flags[0], &job.keep, job, tile)
    cdef Py_ssize_t j
    for j in range(0 if counts == NULL else tile.size):
        counts[j] -= keep[j] == 0
    for j in range(tile.size):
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


cdef void any_flag(
    const uint8_t* flags, uint8_t* out, Py_ssize_t outer, Py_ssize_t channels,
    Py_ssize_t inner,
) noexcept nogil:
    """Whether any channel is set at each position. All but the last few rows go eight
    flags at a time, which overruns a row by up to seven."""
    cdef Py_ssize_t o, c, i, quick = max(outer - 8 // inner - 1, 0)
    cdef uint64_t word, found, tail = 0
    memset(&tail, 255, (channels - 1) % 8 + 1)
    for o in range(quick if inner == 1 else 0):
        found = c = 0
        while c + 8 < channels:
            memcpy(&word, flags + o * channels + c, 8)
            found, c = found | word, c + 8
        memcpy(&word, flags + o * channels + c, 8)
        out[o] = (found | (word & tail)) != 0
    for o in range(0 if inner == 1 else quick):
        for i in range(0, inner, 8):
            found = 0
            for c in range(channels):
                memcpy(&word, flags + (o * channels + c) * inner + i, 8)
                found |= word
            memcpy(out + o * inner + i, &found, 8)
    for o in range(quick, outer):
        memset(out + o * inner, 0, inner)
        for c in range(channels):
            for i in range(inner):
                out[o * inner + i] |= flags[(o * channels + c) * inner + i]
