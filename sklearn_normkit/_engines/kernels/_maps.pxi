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
    cdef double[LANES] peaks, below, above
    cdef number[LANES] wide
    cdef uint8_t[ROOM] flags
    cdef const uint8_t* keep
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
        if first.nc < job.channels or not job.ahead:  # else the hardware's own is better
            fetch_ahead(job, x, tile)
        row = read(job, x, &tile, wide)
        result = out + tile.offset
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
        if job.weighed:
            keep = kept_in(flags, job, &tile)
            for j in range(tile.size):
                kept = result[j]
                result[j] = kept if keep[j] else hidden_fill
        more = advance(job, &tile)
    for j in range(first.size):
        job.peak = max(job.peak, peaks[j])
