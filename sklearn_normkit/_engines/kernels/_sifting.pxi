# Brackets -----------------------------------------------------------------------

cdef Py_ssize_t sift_strip(
    const Job* job, const real* x, Py_ssize_t* hits, Py_ssize_t room, Py_ssize_t found,
    Tile first,
) noexcept nogil:
    cdef real[BRACKETS][LANES] lows, highs
    cdef int32_t[BRACKETS][LANES] counts
    cdef double[BRACKETS][LANES] sums
    cdef double[ROOM] lanes
    cdef const double* weights
    cdef uint8_t[LANES + 8] flags
    cdef double* below = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, k, eight
    cdef const real* row
    cdef int32_t under, inside
    cdef uint64_t word = 0
    cdef double weight
    cdef bint more = True
    for k in range(BRACKETS):
        spread_as(&lows[k][0], job.table + 2 * k * job.channels, &first)
        spread_as(&highs[k][0], job.table + (2 * k + 1) * job.channels, &first)
    memset(counts, 0, sizeof(counts))
    memset(sums, 0, sizeof(sums))
    while more:
        fetch_ahead(job, x, tile)
        row = x + tile.offset
        for j in range(tile.size):
            inside = 0
            for k in range(BRACKETS):
                under = row[j] <= lows[k][j]
                counts[k][j] += under
                inside |= (row[j] < highs[k][j]) & ~under
            flags[j] = inside
        memset(&flags[tile.size], 0, 8)
        for eight in range(0, tile.size, 8):
            memcpy(&word, &flags[eight], 8)
            if word:
                for j in range(eight, eight + 8):
                    hits[min(found, room)] = tile.offset + j
                    found += flags[j]
        if job.weighed:
            weights = weigh(lanes, job, &tile)
            for j in range(tile.size):
                weight = weights[j]
                for k in range(BRACKETS):
                    sums[k][j] += weight if row[j] <= lows[k][j] else 0
        more = advance(job, &tile)
    for k in range(BRACKETS):
        if job.weighed:
            drain_sum(below + k * job.channels, &sums[k][0], &first)
        else:
            drain_sum(below + k * job.channels, &counts[k][0], &first)
    return found


def sift(
    x, weight, const double[:, :, ::1] brackets, double[:, ::1] below, Py_ssize_t[::1] hits
):
    """Add to below the weight up to the low ends of three brackets, which x's type must
    hold exactly. Returns how many entries lie strictly inside any; if hits is longer
    than that, it begins with their flat indices."""
    cdef Job job
    cdef Py_ssize_t strip, found = 0, room = hits.shape[0] - 1
    cdef Py_ssize_t[3] shape = x.shape
    cdef Buffer values = borrow(x, PyBUF_C_CONTIGUOUS)
    cdef Buffer weights = borrow_strided(&job.weight, weight)
    cdef const void* data = values.view.buf
    cdef Tile first
    borrow_strided(&job.keep, None)
    plan(&job, shape)
    job.weighed, job.table, job.out = weights is not None, &brackets[0, 0, 0], &below[0, 0]
    with nogil:
        for strip in range(strips(&job)):
            first = first_tile(&job, strip)
            if values.view.itemsize == 4:
                found = sift_strip(&job, <const float*> data, &hits[0], room, found, first)
            else:
                found = sift_strip(&job, <const double*> data, &hits[0], room, found, first)
    return found
