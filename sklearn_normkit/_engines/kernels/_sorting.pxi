# Sorting ------------------------------------------------------------------------

cdef inline int64_t ordered(int64_t bits) noexcept nogil:
    """A float's bits as an integer that rises with it, and back. -0 becomes 0."""
    cdef int64_t negative = bits >> 63
    return ((bits & INT64_MAX) ^ negative) - negative


cdef void sort(
    int64_t* keys, double* weights, Py_ssize_t n, int64_t* spare_keys, double* spare
) noexcept nogil:
    """A radix sort on the highest bits that vary, and again where those are equal.
    Weights, if any, go along. On some AMD processors np.sort takes four times as long."""
    cdef uint32_t[1 << DIGIT] starts
    cdef Py_ssize_t j, k, at, low = 0, high = 64, digit = 6, round, rounds, shift
    cdef uint64_t varying = 0, mask, sign = <uint64_t> 1 << 63
    cdef uint32_t size, seen
    cdef int64_t key
    cdef double weight = 0
    if n <= 64:
        for j in range(1, n):
            key, k = keys[j], j
            weight = weights[j] if weights else 0
            while k and keys[k - 1] > key:
                keys[k] = keys[k - 1]
                if weights:
                    weights[k] = weights[k - 1]
                k -= 1
            keys[k] = key
            if weights:
                weights[k] = weight
        return
    for j in range(n):
        varying |= keys[j] ^ keys[0]
    if not varying:
        return
    while not varying >> low & 1:
        low += 1
    while not varying >> high - 1:
        high -= 1
    while digit < DIGIT and n >> digit:
        digit += 1
    rounds = min((high - low + digit - 1) // digit, 3)
    mask, shift = (1 << digit) - 1, max(high - rounds * digit, low)
    for round in range(rounds):
        k = shift + round * digit
        memset(starts, 0, sizeof(uint32_t) << digit)
        for j in range(n):
            starts[(keys[j] ^ sign) >> k & mask] += 1
        seen = 0
        for j in range(<Py_ssize_t> mask + 1):
            size = starts[j]
            starts[j], seen = seen, seen + size
        for j in range(n):
            at = starts[(keys[j] ^ sign) >> k & mask]
            starts[(keys[j] ^ sign) >> k & mask] = at + 1
            spare_keys[at] = keys[j]
            if weights:
                spare[at] = weights[j]
        memcpy(keys, spare_keys, n * sizeof(int64_t))
        if weights:
            memcpy(weights, spare, n * sizeof(double))
    at = 0
    for j in range(1, n + 1 if shift > low else 0):
        if j == n or keys[j] >> shift != keys[at] >> shift:
            if j > at + 1:
                sort(keys + at, weights + at if weights else NULL, j - at, spare_keys, spare)
            at = j


def knots_of_entries(
    x, weight, const Py_ssize_t[::1] channels, const double[::1] shares,
    double[:, ::1] scratch, double[:, :, ::1] knots, double[:, ::1] out,
):
    """Sort these channels of x, and fill out with their units and slacks. The scratch
    has two rows of a channel's length, or four with weights."""
    cdef Strided values, weighing
    cdef Buffer held = borrow_strided(&values, x)
    cdef Buffer weights_held = borrow_strided(&weighing, weight)
    cdef bint narrow = held.view.itemsize == 4
    cdef Py_ssize_t outer = x.shape[0], inner = x.shape[2], width = knots.shape[2]
    cdef Py_ssize_t row, c, o, i, j, n, runs
    cdef int64_t* keys = <int64_t*> &scratch[0, 0]
    cdef double* upto = &scratch[1, 0]
    cdef double* weights = NULL if weight is None else &scratch[2, 0]
    cdef double* spare = NULL if weight is None else &scratch[3, 0]
    cdef double lightest, heaviest, unit, total
    cdef const char* at
    cdef Double number
    if inner < outer:  # the longer loop goes inside
        outer, inner = inner, outer
        values.outer, values.inner = values.inner, values.outer
        weighing.outer, weighing.inner = weighing.inner, weighing.outer
    with nogil:
        for row in range(channels.shape[0]):
            c, n, runs, total, lightest, heaviest = channels[row], 0, 0, 0, 1, 0
            for o in range(outer):
                for i in range(inner):
                    at = entry(&values, o, c, i)
                    number.value = (<float*> at)[0] if narrow else (<double*> at)[0]
                    keys[n] = ordered(number.bits)
                    if weights:
                        weights[n] = (<double*> entry(&weighing, o, c, i))[0]
                    n += number.value == number.value
            for j in range(n if weights else 0):
                lightest, heaviest = min(lightest, weights[j]), max(heaviest, weights[j])
            out[0, row] = unit = rank_unit(lightest, heaviest)
            sort(keys, weights, n, <int64_t*> upto, spare)
            for j in range(n):
                total += weights[j] / unit if weights else 1
                number.bits, upto[runs] = keys[j], total
                i = j + 1 == n or keys[j + 1] != number.bits
                number.bits = ordered(number.bits)
                memcpy(&keys[runs], &number, 8)
                runs += i
            if runs and (scratch[0, 0] == -INFINITY or scratch[0, runs - 1] == INFINITY):
                with gil:
                    return False
            out[1, row] = choose(
                &scratch[0, 0], upto, NULL, runs, &shares[0],
                knots_at(&knots[row, 0, 0], width), width,
            )
    return True
