# Choosing -----------------------------------------------------------------------

cdef Py_ssize_t cut_up(
    const double* value, Py_ssize_t low, Py_ssize_t high, Py_ssize_t* chosen,
    Py_ssize_t count,
) noexcept nogil:
    """Add even cuts of a gap to chosen. Those beside its widest step move onto it."""
    cdef Py_ssize_t j, cut, step = low, parts = CUTS + 1
    for j in range(low, high):
        if value[j + 1] - value[j] > value[step + 1] - value[step]:
            step = j
    cdef Py_ssize_t part = (step - low) * parts // (high - low)
    for cut in range(1, parts):
        j = low + (high - low) * cut // parts
        chosen[count] = step + (cut - part) if 0 <= cut - part <= 1 else j
        count += chosen[count - 1] < chosen[count] < high
    return count


cdef double choose(
    const double* value, const double* upto, const double* own, Py_ssize_t n,
    const double* shares, Knots to, Py_ssize_t width,
) noexcept nogil:
    """Make knots of some of n distinct, sorted values, and return their slack. Without
    own, all the weight since one value is at the next."""
    cdef Py_ssize_t[MOST_KNOTS] spaced, chosen
    cdef uint32_t[KNOTS] harm
    cdef Py_ssize_t j = 0, k, gaps = 0, count = 0, budget = WORST
    cdef double total = upto[n - 1] if n else 0, slack = 0, reached = 0, leap, below
    cdef uint32_t limit
    if n <= MOST_KNOTS:
        for k in range(n):
            chosen[k] = k
        count = n
    else:
        spaced[0] = 0
        for k in range(1, KNOTS - WORST * CUTS):
            while j < n - 1 and (upto[j] < shares[k] * total or shares[k] >= 1):
                j += 1
            spaced[gaps + 1] = j
            gaps += j > spaced[gaps]
        for k in range(gaps):
            leap = (value[spaced[k + 1]] - value[spaced[k]]) / min(
                value[spaced[k]] - value[spaced[k - 1]] if k else INFINITY,
                value[spaced[k + 2]] - value[spaced[k + 1]] if k + 1 < gaps else INFINITY,
            )
            leap = log(leap) if leap > 1 and spaced[k + 1] > spaced[k] + 1 else 0
            harm[k] = key_of(leap * (upto[spaced[k + 1] - 1] - upto[spaced[k]]) / total)
        limit = max(select(harm, gaps, max(gaps - WORST, 0)), key_of(0) + 1)
        chosen[0], count = 0, 1
        for k in range(gaps):
            if harm[k] >= limit and budget:
                budget -= 1
                count = cut_up(value, spaced[k], spaced[k + 1], chosen, count)
            chosen[count] = spaced[k + 1]
            count += 1
    for k in range(count):
        j = chosen[k]
        below = upto[j - 1] if j else 0
        if own and own[j]:
            below = max(upto[j] - own[j], below)
        append(&to, value[j] + 0.0, upto[j] - below, below, 0, 0)
        slack, reached = max(slack, below - reached), upto[j]
    fill_up(to, width, total)
    return slack if n <= MOST_KNOTS else max(slack, 1)


cdef inline double rank_unit(double lightest, double heaviest) noexcept nogil:
    return max(min(lightest, 1), heaviest / 2.0 ** 60)
