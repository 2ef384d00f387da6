# The arithmetic, each over one strip of tiles.

from libc.math cimport INFINITY, fabs


# Sums ---------------------------------------------------------------------------

cdef inline bint holds(const number* x, double shift) noexcept nogil:
    """Whether the entries' type holds it. Out of range, a cast is undefined."""
    if number in real:
        return fabs(shift) < 3e38 and <number> shift == shift
    else:
        return fabs(shift) < 9e18 and <number> <int64_t> shift == shift


cdef bint sum_strip(const Job* job, const number* x, Tile first) noexcept nogil:
    """Sums without weights. An absent entry is replaced by its shift, and so adds 0;
    if the entries' type cannot hold a shift, this does nothing and returns False."""
    cdef double[LANES] shift, s1, s2
    cdef number[LANES] neutral, wide, kept, clean
    cdef int32_t[LANES] nans
    cdef int16_t[LANES] hidden
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, n, depth = 0
    cdef const number* row
    cdef double d
    cdef bint more = True, guarded = job.weighed or job.skip_nan
    spread(shift, job.table, &first)
    for j in range(first.span):
        s1[j] = s2[j] = nans[j] = hidden[j] = 0
    for j in range(first.nc if guarded else 0):
        if not holds(x, job.table[first.c + j]):
            return False
    for j in range(first.span if guarded else 0):
        neutral[j] = <number> shift[j]
    while more:
        row = read(job, x, &tile, wide)
        if job.weighed:
            row = without_hidden(job, row, &tile, neutral, kept, hidden)
        n = 0 if row == NULL else tile.span
        if number in real and job.skip_nan:
            row = without_nan(row, n, &neutral[0], &clean[0], &nans[0])
        fetch_ahead(job, x, tile)  # only now, or the reads above would queue behind it
        for j in range(n):
            d = row[j] - shift[j]
            s1[j] += d
            s2[j] += d * d
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out + job.channels, &s1[0], &first)
            drain_sum(out + 2 * job.channels, &s2[0], &first)
            if job.weighed:
                drain_sum(out, &hidden[0], &first)
            if job.skip_nan:
                drain_sum(out, &nans[0], &first)
    count_all(job, &first)
    return True


cdef void weighted_sum_strip(const Job* job, const number* x, Tile first) noexcept nogil:
    """Without a keep, infinity spoils the sums even where its weight is 0."""
    cdef double[LANES] shift, s0, s1, s2
    cdef double[ROOM] lanes
    cdef number[LANES] wide
    cdef double* out = <double*> job.out
    cdef Tile tile = first
    cdef Py_ssize_t j, depth = 0
    cdef const number* row
    cdef const double* weights = lanes
    cdef double d, w
    cdef bint more = True, hides = job.keep.data != NULL, guarded = hides or job.skip_nan
    # add_back would take a skipped NaN for padding, so NaN has to spoil these sums.
    cdef bint counts_nan = job.padding.by_entry
    spread(shift, job.table, &first)
    for j in range(first.span):
        s0[j] = s1[j] = s2[j] = 0
        lanes[j] = 1
    while more:
        row = read(job, x, &tile, wide)
        if job.weighed:
            weights = weigh(lanes, job, &tile)
        fetch_ahead(job, x, tile)
        for j in range(0 if guarded else tile.span):
            d, w = row[j] - shift[j], weights[j]
            s0[j] += w
            s1[j] += w * d
            s2[j] += w * d * d
        for j in range(tile.span if guarded else 0):
            d, w = row[j] - shift[j], weights[j]
            w = w if (d == d) | counts_nan else 0
            d = d if w > 0 or (d == d and not hides) else 0
            s0[j] += w
            s1[j] += w * d
            s2[j] += w * d * d
        more = advance(job, &tile)
        depth += 1
        if depth % DEPTH == 0 or not more:
            drain_sum(out, &s0[0], &first)
            drain_sum(out + job.channels, &s1[0], &first)
            drain_sum(out + 2 * job.channels, &s2[0], &first)


cdef inline double add_rows(
    const number* x, const char* weight, Py_ssize_t step, Py_ssize_t rows,
    Py_ssize_t line, Py_ssize_t n, const double* shift, double* s1, double* s2,
) noexcept nogil:
    """Add up to four rows to the first n lanes, and return their weight."""
    cdef double[4] w
    cdef double d, t1, t2, total = 0
    cdef Py_ssize_t j, k
    for k in range(rows):
        w[k] = (<const double*> (weight + k * step))[0]
        total += w[k]
    for j in range(n):
        t1, t2 = s1[j], s2[j]
        for k in range(rows):
            d = x[k * line + j] - shift[j]
            t1, t2 = t1 + w[k] * d, t2 + w[k] * d * d
        s1[j], s2[j] = t1, t2
    return total


cdef void sum_weighted_rows(const Job* job, const number* x, Tile first) noexcept nogil:
    """The same for one weight to each row. The rows of a tile share their lanes, and
    the weights need none."""
    cdef double[LANES] shift, s1, s2
    cdef number[ROOM] wide
    cdef double* out = <double*> job.out
    cdef Tile tile = first, one_row = first
    cdef Py_ssize_t o, j, line, n, step = job.weight.outer, depth = 0
    cdef const number* row
    cdef const char* weight
    cdef double total = 0
    cdef bint more = True
    spread(shift, job.table, &first)
    one_row.no = 1
    memset(wide, 0, sizeof(wide))
    for j in range(first.span):
        s1[j] = s2[j] = 0
    while more:
        row, line = read(job, x, &tile, wide), tile.nc * tile.ni
        weight, o, n = entry(&job.weight, tile.o, 0, 0), 0, line
        if tile.size == tile.lanes and tile.offset + ROOM <= entries(job):
            n = (line + 7) & -8
        fetch_ahead(job, x, tile)
        while o < tile.no:
            if o + 4 <= tile.no:
                total += tile.ni * add_rows(row, weight, step, 4, line, n, shift, s1, s2)
            else:
                total += tile.ni * add_rows(row, weight, step, 1, line, n, shift, s1, s2)
            j = 4 if o + 4 <= tile.no else 1
            o, row, weight = o + j, row + j * line, weight + j * step
        more, depth = advance(job, &tile), depth + o
        if depth >= DEPTH or not more:
            for j in range(first.c, first.c + first.nc):
                out[j] += total
            total = depth = 0
            drain_sum(out + job.channels, &s1[0], &one_row)
            drain_sum(out + 2 * job.channels, &s2[0], &one_row)


cdef inline void count_all(const Job* job, const Tile* first) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(first.c, first.c + first.nc):
        (<double*> job.out)[c] += job.outer * job.inner


cdef void sum_byte_strip(const Job* job, const uint8_t* x, Tile first) noexcept nogil:
    """As sum_strip, in integers; exact, since the shift is a whole number."""
    cdef uint16_t[LANES] s1
    cdef int32_t[LANES] s2
    cdef double[LANES] sums, squares
    cdef double* out = <double*> job.out + job.channels + first.c
    cdef Tile tile = first, own = first
    cdef Py_ssize_t j, depth = 0
    cdef const uint8_t* row
    cdef double shift, count = job.outer * job.inner
    cdef bint more = True
    for j in range(first.span):
        sums[j] = squares[j] = s1[j] = s2[j] = 0
    own.c = 0
    while more:
        fetch_ahead(job, x, tile)
        row = x + tile.offset
        for j in range(tile.span):
            s1[j] += row[j]
            s2[j] += <uint16_t> (row[j] * row[j])
        more = advance(job, &tile)
        depth += 1
        if depth % 256 == 0 or not more:  # 256 bytes add up within 16 bits
            drain_sum(sums, &s1[0], &own)
            drain_sum(squares, &s2[0], &own)
    for j in range(first.nc):
        shift = job.table[first.c + j]
        out[j] += sums[j] - count * shift
        out[job.channels + j] += squares[j] - shift * (2 * sums[j] - count * shift)
    count_all(job, &first)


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


cdef inline bint has_weighted_rows(const Job* job) noexcept nogil:
    """Whether long rows have one weight each, and nothing in them is absent."""
    if job.weight.data == NULL or job.weight.channel or job.weight.inner:
        return False
    return job.channels * job.inner >= 5 and job.keep.data == NULL and not job.skip_nan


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
        elif job.task == EXTREMA:
            if job.weight.data != NULL or (job.weighed and number not in real):
                weighted_range_strip(job, x, first)
            else:
                range_strip(job, x, first)
        elif number is uint8_t and not job.weighed:
            sum_byte_strip(job, <const uint8_t*> x, first)
        elif has_weighted_rows(job):
            sum_weighted_rows(job, x, first)
        elif job.weight.data != NULL or not sum_strip(job, x, first):
            weighted_sum_strip(job, x, first)
