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
