# The three passes where each group of rows has channels of its own, called cells.
#
# A block is C-contiguous (rows, channels, inner), so it is a series of runs, each of
# `inner` entries of one cell. A run is reduced by laying its eighths over one another,
# which is elementwise as the tiles' loops are. A table goes entry by entry.

cdef enum:
    LAYERS = 8
    LAYER = 32  # LANES / LAYERS
    SHORT = 16  # fewer entries than this go one by one
    TALLY = 6  # per cell: three results, then what rounding has taken from each


cdef inline void add_to(double* total, double value) noexcept nogil:
    """A cell may get millions of terms, so its sums are compensated."""
    cdef double before = total[0]
    total[0] = before + value
    total[3] += value - (total[0] - before)


cdef inline bint sum_run(
    double* tally, const number* x, const double* w, Py_ssize_t n, double shift
) noexcept nogil:
    """Without weights, NaN makes it add nothing and return False."""
    cdef double[LAYER] s0, s1, s2
    cdef Py_ssize_t j, k, lanes = n // LAYERS if n >= SHORT else 0
    cdef double d, v, t0, t1, t2
    for j in range(lanes if w == NULL else 0):
        t1 = t2 = 0
        for k in range(LAYERS):
            d = x[k * lanes + j] - shift
            t1, t2 = t1 + d, t2 + d * d
        s1[j], s2[j] = t1, t2
    for j in range(0 if w == NULL else lanes):
        t0 = t1 = t2 = 0
        for k in range(LAYERS):
            d, v = x[k * lanes + j] - shift, w[k * lanes + j]
            v = v if d == d else 0
            d = d if v > 0 else 0
            t0, t1, t2 = t0 + v, t1 + v * d, t2 + v * d * d
        s0[j], s1[j], s2[j] = t0, t1, t2
    t0 = lanes * LAYERS if w == NULL else total_of(s0, lanes)
    t1, t2 = total_of(s1, lanes), total_of(s2, lanes)
    if w == NULL and t1 != t1:
        return False
    for j in range(lanes * LAYERS, n):
        d, v = x[j] - shift, 1 if w == NULL else w[j]
        if d == d and v > 0:
            t0, t1, t2 = t0 + v, t1 + v * d, t2 + v * d * d
    add_to(tally, t0)
    add_to(tally + 1, t1)
    add_to(tally + 2, t2)
    return True


cdef inline void range_run(
    double* tally, const number* x, const double* w, Py_ssize_t n, double nan
) noexcept nogil:
    cdef double[LAYER] counts, lows, highs
    cdef Py_ssize_t j, k, lanes = n // LAYERS if n >= SHORT else 0
    cdef double value, v, count, low, high
    for j in range(lanes):
        count, low, high = 0, INFINITY, -INFINITY
        for k in range(LAYERS):
            value, v = x[k * lanes + j], w[k * lanes + j]
            count += v if value == value else 0
            value += 0 if v > 0 else nan
            low = value if value < low else low
            high = value if value > high else high
        counts[j], lows[j], highs[j] = count, low, high
    count, low, high = total_of(counts, lanes), tally[1], tally[2]
    for j in range(lanes):
        low, high = min(low, lows[j]), max(high, highs[j])
    for j in range(lanes * LAYERS, n):
        value = x[j]
        if value == value and w[j] > 0:
            count, low, high = count + w[j], min(low, value), max(high, value)
    add_to(tally, count)
    tally[1], tally[2] = low, high


cdef void tally_runs(const Job* job, const number* x) noexcept nogil:
    cdef double[ROOM] lanes
    cdef const double* w = lanes
    cdef double* tally
    cdef Py_ssize_t o, c, i, cell
    cdef Tile tile
    tile.no, tile.nc, tile.offset, tile.ahead = 1, 1, 0, AHEAD
    for i in range(LANES):
        lanes[i] = 1
    for o in range(job.outer):
        for c in range(job.channels):
            cell = job.codes[o] * job.channels + c
            tally, tile.o, tile.c, tile.i = <double*> job.out + TALLY * cell, o, c, 0
            while tile.i < job.inner:
                tile.span = tile.size = tile.ni = min(job.inner - tile.i, LANES)
                fetch(<const char*> x + 2048, tile.size * sizeof(number))
                if job.weighed:
                    w = weigh(lanes, job, &tile)
                if job.task == EXTREMA:
                    range_run(tally, x, w, tile.size, job.nan_fill)
                elif job.weighed or not sum_run(tally, x, NULL, tile.size, job.table[cell]):
                    sum_run(tally, x, w, tile.size, job.table[cell])
                x, tile.i = x + tile.size, tile.i + tile.size


cdef inline double weight_at(
    const Job* job, Py_ssize_t o, Py_ssize_t c, Py_ssize_t i
) noexcept nogil:
    if job.keep.data != NULL and not entry(&job.keep, o, c, i)[0]:
        return 0
    return 1 if job.weight.data == NULL else (<double*> entry(&job.weight, o, c, i))[0]


cdef inline void sum_entry(double* tally, double d) noexcept nogil:
    if d == d:
        tally[0] += 1
        add_to(tally + 1, d)
        add_to(tally + 2, d * d)


cdef void sum_column(const Job* job, const number* x) noexcept nogil:
    """A frame's column, or a sparse matrix's entries. The look-ups come first, four at
    a time, so that none waits to learn where the last sum was stored."""
    cdef double* out = <double*> job.out
    cdef const double* shift = job.table
    cdef const Py_ssize_t* codes = job.codes
    cdef Py_ssize_t o, a, b, c, d, n = job.outer
    cdef double p, q, r, s
    for o in range(0, n - 3, 4):
        a, b, c, d = codes[o], codes[o + 1], codes[o + 2], codes[o + 3]
        p, q = x[o] - shift[a], x[o + 1] - shift[b]
        r, s = x[o + 2] - shift[c], x[o + 3] - shift[d]
        sum_entry(out + TALLY * a, p)
        sum_entry(out + TALLY * b, q)
        sum_entry(out + TALLY * c, r)
        sum_entry(out + TALLY * d, s)
    for o in range(n - n % 4, n):
        sum_entry(out + TALLY * codes[o], x[o] - shift[codes[o]])


cdef void tally_entries(const Job job, const number* x) noexcept nogil:
    cdef double* tally
    cdef double d, value, w
    cdef Py_ssize_t o, c, cell
    if job.task == SUMS and job.channels == 1 and not job.weighed:
        sum_column(&job, x)
        return
    for o in range(job.outer):
        for c in range(job.channels):
            cell, value = job.codes[o] * job.channels + c, x[o * job.channels + c]
            tally, w = <double*> job.out + TALLY * cell, weight_at(&job, o, c, 0)
            if value != value or w == 0:
                continue
            add_to(tally, w)
            if job.task == EXTREMA:
                tally[1], tally[2] = min(tally[1], value), max(tally[2], value)
            else:
                d = value - job.table[cell]
                add_to(tally + 1, w * d)
                add_to(tally + 2, w * d * d)


cdef void find_firsts(Job* job, const number* x) noexcept nogil:
    """Give each cell that holds NaN its first value that counts, until none is left."""
    cdef double* firsts = <double*> job.out
    cdef double value
    cdef Py_ssize_t o, c, i, cell, left = 0
    for cell in range(job.cells):
        left += firsts[cell] != firsts[cell]
    for o in range(job.outer):
        if left == 0:
            return
        for c in range(job.channels):
            cell, i = job.codes[o] * job.channels + c, 0
            while firsts[cell] != firsts[cell] and i < job.inner:
                value = x[(o * job.channels + c) * job.inner + i]
                if value - value == 0 and weight_at(job, o, c, i) > 0:
                    firsts[cell], left = value, left - 1
                i += 1


cdef inline bint scale_run(
    const number* x, real* out, Py_ssize_t n, double origin, double width
) noexcept nogil:
    """As divide_quickly, with one origin and one width."""
    cdef double d, below = (1 - 1e-15) / width, above = (1 + 1e-15) / width
    cdef real low, high
    cdef Py_ssize_t j
    cdef int doubts = 0
    for j in range(n):
        d = x[j] - origin
        low, high = <real> (d * below), <real> (d * above)
        out[j] = low
        doubts |= high - low != 0
    return not doubts


cdef inline bint map_run(
    const Job* job, const number* x, real* out, Py_ssize_t n, const double* frames
) noexcept nogil:
    """The steps of Affine, from the cell's entry in the first row of the table.
    Returns whether a result, before clipping, was beyond the limit."""
    cdef Py_ssize_t j, cells = job.cells
    cdef double origin = frames[cells], width = frames[2 * cells]
    cdef double unit, to_unit, to_origin, to_width, excess, value, t, y
    cdef double low = job.low, high = job.high, nan_fill = job.nan_fill
    cdef double limit = job.limit
    cdef int64_t beyond = 0
    if job.plain:
        if real is float and n >= SHORT and scale_run(x, out, n, origin, width):
            return False
        for j in range(n):
            value = x[j]
            y = (value - origin) / width
            beyond |= fabs(y) > limit
            out[j] = <real> (y if value == value else nan_fill)
        return beyond
    unit, to_unit, to_origin = frames[0], 1 / frames[4 * cells], frames[5 * cells]
    to_width, excess = frames[6 * cells], frames[7 * cells]
    for j in range(n):
        value = x[j]
        t = (value * unit - origin) / width
        y = (t * to_width + to_origin + (excess if t == 1 else 0)) * to_unit
        beyond |= fabs(y) > limit
        y = low if y < low else y
        y = high if y > high else y
        out[j] = <real> (y if value == value else nan_fill)
    return beyond


cdef inline void hide_run(
    real* out, const char* keep, Py_ssize_t step, Py_ssize_t n, real fill
) noexcept nogil:
    cdef real kept
    cdef Py_ssize_t j
    for j in range(n):
        kept = out[j]
        out[j] = kept if keep[j * step] else fill


cdef bint map_column(const Job* job, const number* x, real* out) noexcept nogil:
    """The plain map of a frame's column. Frames are gathered first, so that the
    divisions vectorize."""
    cdef double[LANES] origin, width
    cdef double value, y, limit = job.limit, nan_fill = job.nan_fill
    cdef const double* origins = job.table + job.cells
    cdef const double* widths = origins + job.cells
    cdef const Py_ssize_t* codes = job.codes
    cdef Py_ssize_t j, n, left = job.outer
    cdef int64_t beyond = 0
    while left:
        n = min(left, LANES)
        for j in range(n):
            origin[j], width[j] = origins[codes[j]], widths[codes[j]]
        for j in range(n):
            value = x[j]
            y = (value - origin[j]) / width[j]
            beyond |= fabs(y) > limit
            out[j] = <real> (y if value == value else nan_fill)
        x, out, codes, left = x + n, out + n, codes + n, left - n
    return beyond


cdef bint map_cells(const Job job, const number* x, real* out) noexcept nogil:
    cdef Py_ssize_t o, c, step = job.keep.inner
    cdef const double* frames
    cdef double y
    cdef real fill = <real> job.hidden_fill
    cdef bint beyond = False, by_entry = job.plain and job.inner == 1
    if by_entry and job.channels == 1 and not job.weighed:
        return map_column(&job, x, out)
    for o in range(job.outer):
        for c in range(job.channels):
            frames = job.table + job.codes[o] * job.channels + c
            if by_entry:  # setting up a run would take longer than the division
                y = (x[0] - frames[job.cells]) / frames[2 * job.cells]
                beyond |= fabs(y) > job.limit
                out[0] = <real> (y if x[0] == x[0] else job.nan_fill)
            else:
                beyond |= map_run(&job, x, out, job.inner, frames)
            if job.weighed and step == 1:  # the literal lets it vectorize
                hide_run(out, entry(&job.keep, o, c, 0), 1, job.inner, fill)
            elif job.weighed:
                hide_run(out, entry(&job.keep, o, c, 0), step, job.inner, fill)
            x, out = x + job.inner, out + job.inner
    return beyond


cdef void run_cells(Job* job, const number* x) noexcept nogil:
    if job.task == MAP_TO_FLOAT:
        job.peak = INFINITY if map_cells(job[0], x, <float*> job.out) else 0
    elif job.task == MAP_TO_DOUBLE:
        job.peak = INFINITY if map_cells(job[0], x, <double*> job.out) else 0
    elif job.task == FIRSTS:
        find_firsts(job, x)
    elif job.inner == 1:
        tally_entries(job[0], x)
    else:
        tally_runs(job, x)
