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


def knots_of_bins(
    const double[:, :, :] bins, double unit, bint weighed, const double[::1] shares,
    double[:, :, ::1] knots, double[:, ::1] out,
):
    """The knots are the lowest value, and the highest of some bins. Fill out with the
    unit, the slack, the most weight in a bin of unequal values, and the values seen."""
    cdef double[BINS + 1] value, upto, own
    cdef Py_ssize_t c, j, n, seen, width = knots.shape[2]
    cdef double lightest, heaviest, fullest, factor, total, low, high
    with nogil:
        for c in range(bins.shape[0]):
            lightest, heaviest, fullest, total, n, seen = INFINITY, 0, 0, 0, 0, 0
            for j in range(bins.shape[1] if weighed else 0):
                if -bins[c, j, 2] <= bins[c, j, 3]:
                    lightest = min(lightest, -bins[c, j, 1])
                    heaviest = max(heaviest, bins[c, j, 0])
            out[0, c] = rank_unit(unit * lightest, unit * heaviest)
            factor = unit / out[0, c]
            for j in range(bins.shape[1]):
                low, high = -bins[c, j, 2], bins[c, j, 3]
                if low > high:
                    continue
                # Of a mixed bin's weight, only the least possible is known at each end.
                if low < high and not n:
                    value[0], upto[0], own[0], n = low, 1, 1, 1
                total += bins[c, j, 0] * factor
                value[n], upto[n], own[n] = high, total, low < high
                fullest = max(fullest, bins[c, j, 0] * own[n])
                n, seen = n + 1, seen + 1 + (low < high)
            out[1, c] = choose(
                value, upto, own, n, &shares[0], knots_at(&knots[c, 0, 0], width), width
            )
            out[2, c], out[3, c] = fullest * unit, seen
            if n and (value[0] == -INFINITY or value[n - 1] == INFINITY):
                with gil:
                    return False
    return True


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
