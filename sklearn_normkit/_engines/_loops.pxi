# The arithmetic, each over one strip of tiles.

from libc.math cimport INFINITY, fabs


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
        fetch_ahead(job, x, tile)
        row = x + tile.offset
        if job.guarded:
            weigh_present(weights, job, row, &tile)
            for j in range(tile.size):
                d, w = row[j] - shift[j], weights[j]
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
    cdef uint16_t[LANES] s1
    cdef int32_t[LANES] s2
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
        fetch_ahead(job, x, tile)
        row = x + tile.offset
        for j in range(tile.size):
            s1[j] += row[j]
            s2[j] += <uint16_t> (row[j] * row[j])
        more = advance(job, &tile)
        depth += 1
        if depth % 256 == 0 or not more:  # 256 bytes add up within 16 bits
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
        fetch_ahead(job, x, tile)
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
    cdef double value, w, nan = job.nan_fill
    cdef bint more = True
    for j in range(first.size):
        counts[j], lows[j], highs[j] = 0, INFINITY, -INFINITY
    while more:
        fetch_ahead(job, x, tile)
        row = x + tile.offset
        weigh(weights, job, &tile)
        for j in range(tile.size):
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


# Transforms ---------------------------------------------------------------------

cdef inline bint divide_quickly(
    const number* row, const double* origin, const double* below, const double* above,
    real* result, Py_ssize_t size,
) noexcept nogil:
    """The plain map into float32, without the division that takes most of its time.

    Multiplying by a little less and a little more than the reciprocal brackets the
    quotient. If both round to one finite float32, so does the quotient; if not, which
    is one value in ten million, or NaN, this returns False.
    """
    cdef Py_ssize_t j
    cdef double d
    cdef real low, high
    cdef int doubts = 0
    for j in range(size):
        d = row[j] - origin[j]
        low, high = <real> (d * below[j]), <real> (d * above[j])
        result[j] = low
        doubts |= high - low != 0
    return not doubts


cdef void map_strip(Job* job, const number* x, real* out, Tile first) noexcept nogil:
    """The steps of Affine. The peak, before clipping, betrays any infinity."""
    cdef double[LANES] unit, origin, width, to_unit, to_origin, to_width, excess
    cdef double[LANES] weights, peaks, below, above
    cdef Tile tile = first
    cdef Py_ssize_t j, n = job.channels
    cdef const number* row
    cdef real* result
    cdef double value, t, y, lack
    cdef double low = job.low, high = job.high, nan_fill = job.nan_fill
    cdef real kept, hidden_fill = <real> job.hidden_fill
    cdef bint more = True
    # Overwritten input could not be divided again; a few tiles do not repay the set-up.
    cdef bint quick = (
        real is float and job.plain and <void*> x != <void*> out
        and job.outer * job.inner > 8 * first.no * first.ni
    )
    cdef int pause = 0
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
    for j in range(first.size if quick else 0):
        below[j], above[j] = (1 - 1e-15) / width[j], (1 + 1e-15) / width[j]
    while more:
        if first.nc < job.channels:  # otherwise the hardware's own prefetch is better
            fetch_ahead(job, x, tile)
        row, result = x + tile.offset, out + tile.offset
        if quick and pause == 0 and divide_quickly(
            row, origin, below, above, result, tile.size
        ):
            pass
        elif job.plain:
            pause = (pause + 1) % 16  # where there is one NaN, there are often more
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
    if job.codes != NULL:
        run_cells(job, x)
        return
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
