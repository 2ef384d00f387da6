# The choice of a channel's knots (see _knots.pxi) among its distinct values.
#
# The values come sorted, beside their cumulative weights: the weight of all entries up
# to and including each value. If there are few, all become knots. Otherwise the knots
# are spaced by rank, at given shares of the total weight. Then the few worst gaps
# between them are cut up: interpolating across the edge of a cluster, or of the
# outliers, would be off by all the weight between two knots.

cdef enum:
    WORST_GAPS = 16
    CUTS_PER_GAP = 7


cdef inline double choose_rank_unit(double lightest, double heaviest) noexcept nogil:
    """Return the weight that counts as one entry in a rank.

    That is 1, or the lightest weight if it is less. But it is never so small that the
    heaviest weight would count as more than 2**60 entries.
    """
    return max(min(lightest, 1), heaviest / 2.0 ** 60)


cdef inline bint has_infinite_end(
    const double* sorted_values, Py_ssize_t size
) noexcept nogil:
    """Return whether the sorted values, of which there may be none, hold infinity."""
    if size == 0:
        return False
    return sorted_values[0] == -INFINITY or sorted_values[size - 1] == INFINITY


cdef inline Py_ssize_t space_by_rank(
    const double* cumulative, Py_ssize_t size, const double* shares, Py_ssize_t* spaced
) noexcept nogil:
    """Write to `spaced` the indices at which the cumulative weight reaches each share
    of its total, without repeats. Return the number of gaps between those indices."""
    cdef double total_weight = cumulative[size - 1]
    cdef Py_ssize_t knot
    cdef Py_ssize_t index = 0
    cdef Py_ssize_t n_gaps = 0
    spaced[0] = 0
    # Room is left for the indices that cut_gap adds later.
    for knot in range(1, TARGET_KNOTS - WORST_GAPS * CUTS_PER_GAP):
        # The last share takes the maximum, even if its weight is lost in rounding.
        while index < size - 1 and (
            cumulative[index] < shares[knot] * total_weight or shares[knot] >= 1
        ):
            index += 1
        # A repeated index is not counted, so the next one overwrites it.
        spaced[n_gaps + 1] = index
        n_gaps += index > spaced[n_gaps]
    return n_gaps


cdef inline double measure_gap_harm(
    const double* values,
    const double* cumulative,
    double total_weight,
    const Py_ssize_t* spaced,
    Py_ssize_t gap,
    Py_ssize_t n_gaps,
) noexcept nogil:
    """Return how badly the values between spaced[gap] and spaced[gap + 1] interpolate.

    That is their share of the weight, times the logarithm of how much wider the gap is
    than its narrower neighbour. It is 0 if the gap is no wider, or holds no value.
    """
    cdef Py_ssize_t start = spaced[gap]
    cdef Py_ssize_t end = spaced[gap + 1]
    cdef double previous_width = INFINITY
    cdef double next_width = INFINITY
    cdef double log_ratio = 0
    if gap > 0:
        previous_width = values[start] - values[spaced[gap - 1]]
    if gap + 1 < n_gaps:
        next_width = values[spaced[gap + 2]] - values[end]
    cdef double ratio = (values[end] - values[start]) / min(previous_width, next_width)
    if ratio > 1 and end > start + 1:
        log_ratio = log(ratio)
    return log_ratio * (cumulative[end - 1] - cumulative[start]) / total_weight


cdef Py_ssize_t cut_gap(
    const double* values,
    Py_ssize_t start,
    Py_ssize_t end,
    Py_ssize_t* chosen,
    Py_ssize_t n_chosen,
) noexcept nogil:
    """Append to `chosen` up to CUTS_PER_GAP indices, evenly between `start` and `end`.

    The two cuts around the widest jump between neighbouring values move onto its two
    sides. It returns the new length of `chosen`.
    """
    cdef Py_ssize_t index, cut
    cdef Py_ssize_t n_parts = CUTS_PER_GAP + 1
    cdef Py_ssize_t jump = start
    for index in range(start, end):
        if values[index + 1] - values[index] > values[jump + 1] - values[jump]:
            jump = index
    cdef Py_ssize_t cut_before_jump = (jump - start) * n_parts // (end - start)
    for cut in range(1, n_parts):
        if cut == cut_before_jump:
            index = jump
        elif cut == cut_before_jump + 1:
            index = jump + 1
        else:
            index = start + (end - start) * cut // n_parts
        if chosen[n_chosen - 1] < index < end:
            chosen[n_chosen] = index
            n_chosen += 1
    return n_chosen


cdef Py_ssize_t choose_indices(
    const double* values,
    const double* cumulative,
    Py_ssize_t size,
    const double* shares,
    Py_ssize_t* chosen,
) noexcept nogil:
    """Write to `chosen` the rising indices of up to TARGET_KNOTS of the sorted values,
    and return how many. They are spaced by rank, with more in the worst gaps."""
    cdef Py_ssize_t[MAX_KNOTS] spaced
    cdef uint32_t[TARGET_KNOTS] harms
    cdef Py_ssize_t gap
    cdef Py_ssize_t n_gaps = space_by_rank(cumulative, size, shares, spaced)
    cdef double total_weight = cumulative[size - 1]
    # A gap's harm is how badly its values would interpolate. It is stored as an integer
    # that sorts alike, which is what find_key_at_rank takes.
    for gap in range(n_gaps):
        harms[gap] = make_sort_key(
            measure_gap_harm(values, cumulative, total_weight, spaced, gap, n_gaps)
        )
    # A gap is cut if it is among the worst, and does any harm at all.
    cdef Py_ssize_t n_uncut = max(n_gaps - WORST_GAPS, 0)
    cdef uint32_t min_harm = find_key_at_rank(harms, n_gaps, n_uncut)
    min_harm = max(min_harm, make_sort_key(0) + 1)

    cdef Py_ssize_t n_cut = 0
    cdef Py_ssize_t n_chosen = 1
    chosen[0] = 0
    for gap in range(n_gaps):
        if harms[gap] >= min_harm and n_cut < WORST_GAPS:
            n_cut += 1
            n_chosen = cut_gap(values, spaced[gap], spaced[gap + 1], chosen, n_chosen)
        chosen[n_chosen] = spaced[gap + 1]
        n_chosen += 1
    return n_chosen


cdef double choose_knots(
    const double* values,
    const double* cumulative,
    const double* own_weights,
    Py_ssize_t size,
    const double* shares,
    Knots knots,
    Py_ssize_t width,
) noexcept nogil:
    """Keep some of `size` distinct, sorted values as knots, each with its rank.

    All are kept if they fit, and otherwise those near the given `shares` of the weight.
    It returns the slack: the most weight that lies between two knots.

    `cumulative` is the weight up to and including each value, and `own_weights` the
    weight that is known to be at it. Where that is 0, or the array is NULL, all the
    weight since the previous value is at this one.
    """
    cdef Py_ssize_t[MAX_KNOTS] chosen
    cdef Py_ssize_t knot, index, n_chosen
    cdef double below
    cdef double slack = 0
    cdef double weight_so_far = 0
    cdef double total_weight = cumulative[size - 1] if size > 0 else 0
    cdef bint keeps_all = size <= MAX_KNOTS
    if keeps_all:
        for index in range(size):
            chosen[index] = index
        n_chosen = size
    else:
        n_chosen = choose_indices(values, cumulative, size, shares, chosen)

    for knot in range(n_chosen):
        index = chosen[knot]
        # This is the weight of the smaller values.
        below = cumulative[index - 1] if index > 0 else 0
        if own_weights != NULL and own_weights[index] != 0:
            below = max(cumulative[index] - own_weights[index], below)
        append_knot(
            &knots,
            value=values[index] + 0.0,  # The addition turns -0 into 0.
            own=cumulative[index] - below,
            below=below,
            over=0,
            under=0,
        )
        slack = max(slack, below - weight_so_far)
        weight_so_far = cumulative[index]
    append_fillers(knots, width, total_weight)
    if keeps_all:
        return slack
    return max(slack, 1)  # A slack of 0 would claim that every value is a knot.
