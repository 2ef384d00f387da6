# The three passes where each group of rows has channels of its own, called cells.
#
# A block is C-contiguous (rows, channels, inner), so it is a series of runs, each of
# `inner` entries of one cell. Sums within a run go over a fixed number of lanes, which
# vectorizes and gives the same bits at any vector width.

cdef enum:
    RUN_LANES = 16
    TALLY = 6  # per cell: three results, then what rounding has taken from each


cdef inline void add_to(double* total, double value) noexcept nogil:
    """A cell may get millions of terms, so its sums are compensated."""
    cdef double before = total[0]
    total[0] = before + value
    total[3] += value - (total[0] - before)


cdef inline double total_of(const double* lanes) noexcept nogil:
    cdef double[4] part
    cdef Py_ssize_t j
    for j in range(4):
        part[j] = (lanes[j] + lanes[j + 4]) + (lanes[j + 8] + lanes[j + 12])
    return (part[0] + part[2]) + (part[1] + part[3])


cdef inline void weigh_run(
    double* w, const Job* job, Py_ssize_t o, Py_ssize_t c, Py_ssize_t i, Py_ssize_t n
) noexcept nogil:
    weigh_line(
        w, n, entry(&job.keep, o, c, i), job.keep.inner,
        entry(&job.weight, o, c, i), job.weight.inner,
    )


cdef inline bint sum_run(
    double* tally, const number* x, const double* w, Py_ssize_t n, double shift
) noexcept nogil:
    """Without weights, NaN makes it add nothing and return False."""
    cdef double[RUN_LANES] s0, s1, s2
    cdef Py_ssize_t lap, at, j, whole = n - n % RUN_LANES
    cdef double d, v, t0 = 0, t1 = 0, t2 = 0
    for j in range(RUN_LANES):
        s0[j] = s1[j] = s2[j] = 0
    if w == NULL:
        for lap in range(n // RUN_LANES):
            at = lap * RUN_LANES
            for j in range(RUN_LANES):
                d = x[at + j] - shift
                s1[j] += d
                s2[j] += d * d
    else:
        for lap in range(n // RUN_LANES):
            at = lap * RUN_LANES
            for j in range(RUN_LANES):
                d, v = x[at + j] - shift, w[at + j]
                v = v if d == d else 0
                d = d if v > 0 else 0
                s0[j] += v
                s1[j] += v * d
                s2[j] += v * d * d
    if whole:
        t0, t1, t2 = total_of(s0), total_of(s1), total_of(s2)
    if w == NULL:
        if t1 != t1:
            return False
        t0 = whole
    for j in range(whole, n):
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
    cdef double[RUN_LANES] counts, lows, highs
    cdef Py_ssize_t lap, at, j, whole = n - n % RUN_LANES
    cdef double value, v, count = 0, low = tally[1], high = tally[2]
    if whole:
        for j in range(RUN_LANES):
            counts[j], lows[j], highs[j] = 0, low, high
        for lap in range(n // RUN_LANES):
            at = lap * RUN_LANES
            for j in range(RUN_LANES):
                value, v = x[at + j], w[at + j]
                counts[j] += v if value == value else 0
                value += 0 if v > 0 else nan
                lows[j] = value if value < lows[j] else lows[j]
                highs[j] = value if value > highs[j] else highs[j]
        count = total_of(counts)
        for j in range(RUN_LANES):
            low, high = min(low, lows[j]), max(high, highs[j])
    for j in range(whole, n):
        value = x[j]
        if value == value and w[j] > 0:
            count, low, high = count + w[j], min(low, value), max(high, value)
    add_to(tally, count)
    tally[1], tally[2] = low, high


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


cdef inline void map_run(
    Job* job, const number* x, real* out, Py_ssize_t n, const double* frames,
    Py_ssize_t cells,
) noexcept nogil:
    """The steps of Affine. frames is the cell's entry in the first row of the table."""
    cdef double origin = frames[cells], width = frames[2 * cells]
    cdef double unit, to_unit, to_origin, to_width, excess, value, t, y
    cdef double low = job.low, high = job.high, nan_fill = job.nan_fill
    cdef double limit = job.limit
    cdef int64_t beyond = 0
    cdef Py_ssize_t j
    if job.plain:
        if real is float and n >= RUN_LANES and scale_run(x, out, n, origin, width):
            return
        for j in range(n):
            value = x[j]
            y = (value - origin) / width
            beyond |= fabs(y) > limit
            out[j] = <real> (y if value == value else nan_fill)
    else:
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
    if beyond:
        job.peak = INFINITY


cdef inline void hide_run(
    const Job* job, real* out, const char* keep, Py_ssize_t n
) noexcept nogil:
    cdef real kept, fill = <real> job.hidden_fill
    cdef Py_ssize_t j, step = job.keep.inner
    if step == 1:
        for j in range(n):
            kept = out[j]
            out[j] = kept if keep[j] else fill
    else:
        for j in range(n):
            if not keep[j * step]:
                out[j] = fill


cdef inline void map_cells(
    Job* job, const number* x, real* out, Py_ssize_t inner
) noexcept nogil:
    cdef Py_ssize_t o, c, channels = job.channels, cells = job.cells
    cdef const double* frames
    for o in range(job.outer):
        frames = job.table + job.codes[o] * channels
        for c in range(channels):
            map_run(job, x, out, inner, frames + c, cells)
            if job.weighed:
                hide_run(job, out, entry(&job.keep, o, c, 0), inner)
            x, out = x + inner, out + inner


cdef inline void tally_cells(Job* job, const number* x, Py_ssize_t inner) noexcept nogil:
    cdef double[LANES] w
    cdef double* tally
    cdef Py_ssize_t o, c, i, n, cell, channels = job.channels
    cdef bint weighed = job.weighed
    for i in range(LANES):
        w[i] = 1
    for o in range(job.outer):
        for c in range(channels):
            cell = job.codes[o] * channels + c
            tally = <double*> job.out + TALLY * cell
            i = 0
            while i < inner:
                n = min(inner - i, LANES)
                if weighed:
                    weigh_run(w, job, o, c, i, n)
                if job.task == EXTREMA:
                    range_run(tally, x, w, n, job.nan_fill)
                elif weighed or not sum_run(tally, x, NULL, n, job.table[cell]):
                    sum_run(tally, x, w, n, job.table[cell])
                x, i = x + n, i + n


cdef void run_cells(Job* job, const number* x) noexcept nogil:
    # With the literal 1, the compiler drops the inner loops for a table.
    if job.task == MAP_TO_FLOAT and job.inner == 1:
        map_cells(job, x, <float*> job.out, 1)
    elif job.task == MAP_TO_FLOAT:
        map_cells(job, x, <float*> job.out, job.inner)
    elif job.task == MAP_TO_DOUBLE and job.inner == 1:
        map_cells(job, x, <double*> job.out, 1)
    elif job.task == MAP_TO_DOUBLE:
        map_cells(job, x, <double*> job.out, job.inner)
    elif job.inner == 1:
        tally_cells(job, x, 1)
    else:
        tally_cells(job, x, job.inner)
