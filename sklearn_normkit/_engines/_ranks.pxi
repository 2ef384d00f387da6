# The two passes of a quantile fit: values into bins, and values against a bracket.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    CELL_SHIFT = 21  # a cell is a float32's sign, exponent and first two digits


cdef inline Py_ssize_t bin_of(float offset, const uint16_t* starts) noexcept nogil:
    """Rises with the offset. Each cell is cut evenly into the bins that it was given."""
    cdef Single single
    single.value = offset + <float> 0  # which makes -0 into 0
    cdef uint32_t negative = <int32_t> single.bits >> 31
    cdef uint32_t key = single.bits ^ (negative | <uint32_t> 0x80000000u)
    cdef uint64_t within = key & ((1 << CELL_SHIFT) - 1)
    starts += key >> CELL_SHIFT
    return starts[0] + (within * <uint32_t> (starts[1] - starts[0]) >> CELL_SHIFT)


cdef inline void drop(real value, double weight, char* bin) noexcept nogil:
    """Add to a bin, which is a weight, a lowest and a highest value."""
    cdef real* ends = <real*> (bin + sizeof(double))
    (<double*> bin)[0] += weight
    ends[0] = ends[0] if ends[0] < value else value
    ends[1] = ends[1] if ends[1] > value else value


def fill_bins(
    const real[:, :, :] x, const double[:, :, :] weight, const real[::1] center,
    const real[::1] scale, const uint16_t[:, ::1] starts, uint8_t[:, ::1] bins,
    double[::1] lightest,
):
    """Add x to each channel's bins. NaN lands in bins that nothing else does."""
    cdef Py_ssize_t o, c, i, at, size = sizeof(double) + 2 * sizeof(real)
    cdef bint weighed = weight is not None
    cdef real value
    with nogil:
        for o in range(x.shape[0]):
            if x.shape[2] == 1 and not weighed:
                NORMKIT_PREFETCH(&x[o + 16, 0, 0])
                NORMKIT_PREFETCH(&x[o + 16, x.shape[1] - 1, 0])
                for c in range(x.shape[1]):
                    value = x[o, c, 0]
                    at = bin_of(<float> ((value - center[c]) * scale[c]), &starts[c, 0])
                    drop(value, 1, <char*> &bins[c, at * size])
                continue
            for c in range(x.shape[1]):
                for i in range(x.shape[2]):
                    value = x[o, c, i]
                    at = bin_of(<float> ((value - center[c]) * scale[c]), &starts[c, 0])
                    drop(value, weight[o, c, i] if weighed else 1, <char*> &bins[c, at * size])
                    if weighed and value == value:
                        lightest[c] = min(lightest[c], weight[o, c, i])


def count_bytes(const uint8_t[:, :, :] x, uint32_t[:, ::1] counts):
    """Add to counts[c, value] for each entry."""
    cdef Py_ssize_t o, c, i
    with nogil:
        for o in range(x.shape[0]):
            if x.shape[2] == 1:
                for c in range(x.shape[1]):
                    counts[c, x[o, c, 0]] += 1
                continue
            for c in range(x.shape[1]):
                for i in range(x.shape[2]):
                    counts[c, x[o, c, i]] += 1


cdef void sift_strip(
    const Job* job, const real* x, uint8_t* inside, Tile first
) noexcept nogil:
    cdef double[LANES] wide, weights, sums
    cdef real[LANES] lows, highs
    cdef int32_t[LANES] counts
    cdef Tile tile = first
    cdef Py_ssize_t j
    cdef const real* row
    cdef uint8_t* flags
    cdef double weight
    cdef bint more = True
    spread(wide, job.table, &first)
    spread(sums, job.table + job.channels, &first)
    for j in range(first.size):
        lows[j], highs[j] = <real> wide[j], <real> sums[j]
        sums[j] = counts[j] = 0
    while more:
        fetch_ahead(job, x, tile)
        row, flags = x + tile.offset, inside + tile.offset
        for j in range(tile.size):
            flags[j] = (row[j] > lows[j]) & (row[j] < highs[j])
            counts[j] += row[j] <= lows[j]
        if job.weighed:
            weigh(weights, job, &tile)
            for j in range(tile.size):
                weight = weights[j]
                sums[j] += weight if row[j] <= lows[j] else 0
        more = advance(job, &tile)
    if job.weighed:
        drain_sum(<double*> job.out, &sums[0], &first)
    else:
        drain_sum(<double*> job.out, &counts[0], &first)


def sift(
    const real[:, :, ::1] x, weight, const double[:, ::1] bracket, double[::1] below,
    uint8_t[::1] inside,
):
    """Add to below the weight up to each channel's low end, and flag in inside the
    entries strictly between its ends, which x's type must hold exactly."""
    cdef Job job
    cdef Py_ssize_t strip
    cdef Buffer weights = borrow_strided(&job.weight, weight, &WEIGHT_ONE)
    borrow_strided(&job.keep, None, &KEEP_ALL)
    plan(&job, &x.shape[0])
    job.weighed, job.table, job.out = weights is not None, &bracket[0, 0], &below[0]
    with nogil:
        for strip in range(strips(&job)):
            sift_strip(&job, &x[0, 0, 0], &inside[0], first_tile(&job, strip))
