# Padding: the positions at which every channel holds one value.

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Padding:
    void* value  # in the entries' own type, and not NaN; NULL if there is none
    bint either_sign  # it is a floating zero


cdef inline void compare(
    const word* x, const Padding* padding, uint8_t* flags, Py_ssize_t n
) noexcept nogil:
    """Flag the entries that differ from the padding, by their bits."""
    cdef word value = (<const word*> padding.value)[0]
    cdef word bits = <word> -1 >> padding.either_sign
    cdef Py_ssize_t j
    for j in range(n):
        flags[j] = (x[j] ^ value) & bits != 0


cdef void differing(
    const void* x, const Padding* padding, Py_ssize_t size, uint8_t* flags, Py_ssize_t n
) noexcept nogil:
    if size == 1:
        compare(<const uint8_t*> x, padding, flags, n)
    elif size == 2:
        compare(<const uint16_t*> x, padding, flags, n)
    elif size == 4:
        compare(<const uint32_t*> x, padding, flags, n)
    else:
        compare(<const uint64_t*> x, padding, flags, n)


cdef void any_flag(
    uint8_t* flags, Py_ssize_t n, Py_ssize_t channels, Py_ssize_t inner
) noexcept nogil:
    """Leave in the first channel whether any channel is set at each position.

    Each round lays four parts of the channels over one another. It runs through all
    the rows as one line, so that it vectorizes however short they are.
    """
    cdef uint8_t[LANES] merged
    cdef uint8_t* at
    cdef Py_ssize_t j, part, b, c, d, length
    while channels > 1:
        part = (channels + 3) // 4
        d = (channels - part) * inner
        b, c = part * inner, min(2 * part * inner, d)
        at, channels, n = flags, part, n - d
        while at < flags + n:
            length = min(flags + n - at, LANES)
            for j in range(length):
                merged[j] = at[j] | at[j + b] | at[j + c] | at[j + d]
            memcpy(at, merged, length)
            at += length
