# The knots of a summary of quantiles: from entries, from bins, and from two summaries.
# quantiles/summary.py says what they mean. NumPy's way is in sorting.py and merging.py.

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    KNOTS = 1024
    MOST_KNOTS = 1536
    ENOUGH_KNOTS = 1126
    FIDELITY = 120
    WORST = 16
    CUTS = 7
    DIGIT = 12  # the most bits that one round of a sort goes by

cdef struct Knots:
    double* value
    double* own
    double* below
    double* over
    double* under
    Py_ssize_t count  # without the fillers

cdef union Double:
    double value
    int64_t bits


cdef inline Knots knots_at(const double* start, Py_ssize_t width) noexcept nogil:
    cdef double* at = <double*> start
    return Knots(at, at + width, at + 2 * width, at + 3 * width, at + 4 * width, 0)


cdef inline void append(
    Knots* to, double value, double own, double below, double over, double under
) noexcept nogil:
    cdef Py_ssize_t k = to.count
    to.value[k], to.own[k], to.below[k], to.over[k] = value, own, below, over
    to.under[k], to.count = under, k + 1


cdef void fill_up(Knots to, Py_ssize_t width, double total) noexcept nogil:
    while to.count < width:
        append(&to, INFINITY, 0, total, 0, 0)


cdef inline Py_ssize_t bisect(const double* row, Py_ssize_t n, double key) noexcept nogil:
    """How many of the n sorted entries, one or more, are less than key."""
    cdef Py_ssize_t at = 0
    while n > 1:
        at += n // 2 * (row[at + n // 2 - 1] < key)
        n -= n // 2
    return at + (row[at] < key)


cdef uint32_t select(const uint32_t* keys, Py_ssize_t n, uint32_t place) noexcept nogil:
    """The key that sorting would put at place. Counting vectorizes, as swaps do not."""
    cdef uint32_t found = 0, trial, less
    cdef Py_ssize_t bit, j
    for bit in range(31, -1, -1):
        trial, less = found | <uint32_t> 1 << bit, 0
        for j in range(n):
            less += keys[j] < trial
        found = trial if less <= place else found
    return found


def search(
    const double[:, :, ::1] knots, Py_ssize_t field, const double[:, :] keys,
    Py_ssize_t[:, ::1] out,
):
    """np.searchsorted, in one field of each channel's knots."""
    cdef Py_ssize_t c, k
    for c in range(keys.shape[0]):
        for k in range(keys.shape[1]):
            out[c, k] = bisect(&knots[c, field, 0], knots.shape[2], keys[c, k])


# Merging ------------------------------------------------------------------------

cdef inline Py_ssize_t append_run(
    Knots* to, const Knots* a, Py_ssize_t i, const Knots* b, Py_ssize_t at, bint exact
) noexcept nogil:
    """Append a's knots from i on that lie before b's knot at, counting b's weight too."""
    cdef Py_ssize_t before = max(at - 1, 0)
    cdef double high = b.value[at], span = high / 2 - b.value[before] / 2
    cdef double below = b.below[at], over = b.over[at], under = b.under[before]
    cdef double gap = 0 if exact else max(below - b.below[before] - b.own[before], 0)
    cdef double ahead = 0
    cdef Knots out = to[0]
    while a.value[i] < high:
        if gap:
            ahead = (high / 2 - a.value[i] / 2) / span
            ahead = gap * ahead if ahead < 1 else gap
        append(
            &out, a.value[i], a.own[i], a.below[i] + (below - ahead),
            a.over[i] + over + ahead, a.under[i] + (under + (gap - ahead)),
        )
        i += 1
    to.count = out.count
    return i


cdef void interleave(Knots a, bint a_exact, Knots b, bint b_exact, Knots* to) noexcept nogil:
    cdef Py_ssize_t i = 0, j = 0
    while True:
        i = append_run(to, &a, i, &b, j, b_exact)
        j = append_run(to, &b, j, &a, i, a_exact)
        if a.value[i] == b.value[j]:
            if a.value[i] == INFINITY:
                return
            append(
                to, a.value[i], a.own[i] + b.own[j], a.below[i] + b.below[j],
                a.over[i] + b.over[j], a.under[i] + b.under[j],
            )
            i, j = i + 1, j + 1


cdef inline double stretch(double share) noexcept nogil:
    share = min(max(share, 0), 1)
    return sqrt(share) - sqrt(1 - share)


cdef double prune(Knots all, double total, Knots* to) noexcept nogil:
    """Copy the knots whose loss would cost most, and return their slack."""
    cdef double[2 * MOST_KNOTS] x, start, end, least, most
    cdef uint32_t[2 * MOST_KNOTS + 1] cost, kept
    cdef Py_ssize_t j, k, n = all.count
    cdef double along, guess, miss, slack = 1, reached = 0
    cdef uint32_t limit
    cdef bint drop
    for j in range(n):
        kept[j], x[j], start[j] = j, all.value[j] / 2, all.below[j] / total
        end[j] = start[j] + all.own[j] / total
        least[j] = stretch(end[j] - all.under[j] / total)
        most[j] = stretch(start[j] + all.over[j] / total)
    while n > ENOUGH_KNOTS:
        for j in range(1, n - 1):
            along = (x[j] - x[j - 1]) / (x[j + 1] - x[j - 1])
            guess = end[j - 1] + (along if along < 1 else 1) * (start[j + 1] - end[j - 1])
            miss = max(guess - start[j], end[j] - guess)
            cost[j] = key_of(most[j + 1] - least[j - 1] + <int> FIDELITY * miss)
        cost[0] = cost[n - 1] = cost[n] = 0xFFFFFFFFu
        limit, k = select(cost, n, n - KNOTS - 1), 1
        for j in range(1, n):
            drop = (cost[j] <= limit) & (~j | (cost[j - 1] > limit) & (cost[j + 1] > limit))
            kept[k], x[k], start[k], end[k] = kept[j], x[j], start[j], end[j]
            least[k], most[k] = least[j], most[j]
            k += not drop
        n = k
    for k in range(n):
        j = kept[k]
        append(to, all.value[j], all.own[j], all.below[j], all.over[j], all.under[j])
        slack = max(slack, all.below[j] + all.over[j] - reached)
        reached = all.below[j] + all.own[j] - all.under[j]
    return slack


def merge_knots(
    const double[:, :, ::1] first, const double[:] first_slack,
    const double[:, :, ::1] second, const double[:] second_slack,
    double[:, ::1] scratch, double[:, :, ::1] knots, double[::1] slack,
):
    """Fill knots and slack with those of both, which are in the same units."""
    cdef Py_ssize_t c, width = knots.shape[2]
    cdef Knots a, b, both, to
    cdef double total
    with nogil:
        for c in range(knots.shape[0]):
            a = knots_at(&first[c, 0, 0], first.shape[2])
            b = knots_at(&second[c, 0, 0], second.shape[2])
            a.count = bisect(a.value, first.shape[2], INFINITY)
            b.count = bisect(b.value, second.shape[2], INFINITY)
            total = a.below[a.count] + b.below[b.count]
            slack[c] = first_slack[c] + second_slack[c]
            to = knots_at(&knots[c, 0, 0], width)
            if a.count + b.count < width:
                interleave(a, not first_slack[c], b, not second_slack[c], &to)
            else:
                both = knots_at(&scratch[0, 0], scratch.shape[1])
                interleave(a, not first_slack[c], b, not second_slack[c], &both)
                if both.count > MOST_KNOTS:
                    slack[c] = prune(both, total, &to)
                else:
                    interleave(a, not first_slack[c], b, not second_slack[c], &to)
            fill_up(to, width, total)
