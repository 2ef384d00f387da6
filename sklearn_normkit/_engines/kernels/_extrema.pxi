# Extrema ------------------------------------------------------------------------

cdef void range_strip(const Job* job, const number* x, Tile first) noexcept nogil:
    """Extrema in the data's own type. NaN loses every comparison, and is counted.
    It also stands in for hidden floats."""
    cdef number[LANES] lows, highs, nans, neutral, wide, kept
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef number value
    cdef bint more = True
    for j in range(first.span):
        nans[j] = 0
        if number in real:
            lows[j], highs[j], neutral[j] = INFINITY, -INFINITY, job.nan_fill
        else:
            lows[j] = highs[j] = x[first.offset + j]
    while more:
        row = read(job, x, &tile, wide)
        if number in real and job.weighed:
            row = without_hidden(job, row, &tile, neutral, kept, NULL)
        fetch_ahead(job, x, tile)
        for j in range(tile.span):
            value = row[j]
            lows[j] = value if value < lows[j] else lows[j]
            highs[j] = value if value > highs[j] else highs[j]
            if number in real:
                nans[j] -= <number> 0 if value == value else <number> 1
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out, &nans[0], &first)
    count_all(job, &first)
    drain_range(out + job.channels, out + 2 * job.channels, &lows[0], &highs[0], &first)


cdef void weighted_range_strip(
    const Job* job, const number* x, Tile first
) noexcept nogil:
    cdef double[LANES] counts, lows, highs
    cdef double[ROOM] lanes
    cdef number[LANES] wide
    cdef const double* weights
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef double value, w, nan = job.nan_fill
    cdef bint more = True
    for j in range(first.span):
        counts[j], lows[j], highs[j], lanes[j] = 0, INFINITY, -INFINITY, 1
    while more:
        fetch_ahead(job, x, tile)
        row = read(job, x, &tile, wide)
        weights = weigh(lanes, job, &tile)
        for j in range(tile.span):
            value, w = row[j], weights[j]
            counts[j] += w if value == value else 0
            value += 0 if w > 0 else nan
            lows[j] = value if value < lows[j] else lows[j]
            highs[j] = value if value > highs[j] else highs[j]
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out, &counts[0], &first)
    drain_range(out + job.channels, out + 2 * job.channels, &lows[0], &highs[0], &first)
