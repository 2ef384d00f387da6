# Padding: the positions at which every channel holds one value.

cdef extern from *:
    """
    #if defined(__AVX2__)
    /* Compilers take three times as many instructions to narrow words into bytes. */
    #include <immintrin.h>
    #define NORMKIT_HAS_PACK 1
    static inline void normkit_differ_32(
        const uint32_t* x, uint32_t value, uint32_t bits, uint8_t* out
    ) {
        __m256i same[4], order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        for (int k = 0; k < 4; k++) {
            same[k] = _mm256_loadu_si256((const __m256i*) x + k);
            same[k] = _mm256_and_si256(same[k], _mm256_set1_epi32(bits));
            same[k] = _mm256_cmpeq_epi32(same[k], _mm256_set1_epi32(value & bits));
        }
        __m256i bytes = _mm256_packs_epi16(
            _mm256_packs_epi32(same[0], same[1]), _mm256_packs_epi32(same[2], same[3])
        );
        bytes = _mm256_permutevar8x32_epi32(bytes, order);
        _mm256_storeu_si256((__m256i*) out, _mm256_add_epi8(bytes, _mm256_set1_epi8(1)));
    }
    #else
    #define NORMKIT_HAS_PACK 0
    #define normkit_differ_32(x, value, bits, out)
    #endif
    """
    bint NORMKIT_HAS_PACK
    void normkit_differ_32(const uint32_t*, uint32_t, uint32_t, uint8_t*) nogil

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline void compare(
    const word* x, const Padding* padding, uint8_t* flags, Py_ssize_t n
) noexcept nogil:
    """Flag the entries that differ from the padding, by their bits."""
    cdef word value = (<const word*> padding.value)[0]
    cdef word bits = <word> -1 >> padding.either_sign
    cdef Py_ssize_t j, done = 0
    if word is uint32_t:
        while NORMKIT_HAS_PACK and done + 32 <= n:
            normkit_differ_32(x + done, value, bits, flags + done)
            done += 32
    for j in range(done, n):
        flags[j] = (x[j] ^ value) & bits != 0


cdef const uint8_t* differing(const Job* job, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """Flag n of the slab's entries."""
    cdef const Padding* padding = &job.padding
    cdef uint8_t* flags = <uint8_t*> job.keep.data + at
    if job.itemsize == 1:
        compare(<const uint8_t*> job.x + at, padding, flags, n)
    elif job.itemsize == 2:
        compare(<const uint16_t*> job.x + at, padding, flags, n)
    elif job.itemsize == 4:
        compare(<const uint32_t*> job.x + at, padding, flags, n)
    else:
        compare(<const uint64_t*> job.x + at, padding, flags, n)
    return flags


cdef void any_flag(
    uint8_t* flags, Py_ssize_t n, Py_ssize_t channels, Py_ssize_t inner
) noexcept nogil:
    """Leave in the first channel whether any channel is set at each position.

    Each round lays four parts of the channels over one another. It runs through
    short rows as one line, so that it vectorizes however short they are.
    """
    cdef uint8_t[LANES] merged
    cdef uint8_t* at
    cdef Py_ssize_t j, part, b, c, d, length, row = channels * inner
    while n > row and inner >= 64:  # alone, a row gets shorter with each round
        n -= row
        any_flag(flags + n, row, channels, inner)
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


cdef Py_ssize_t count_real(const Job* job) noexcept nogil:
    """The slab's positions that are flagged in the first channel."""
    cdef const char* flags = job.keep.data
    cdef Py_ssize_t o, i, total = 0, row = job.channels * job.inner
    cdef uint64_t eight, tail = 0
    memset(&tail, 1, job.inner % 8)
    for o in range(job.outer if job.inner == 1 else 0):
        total += flags[o * row]
    for o in range(0 if job.inner == 1 else job.outer):
        for i in range(0, job.inner, 8):
            memcpy(&eight, flags + o * row + i, 8)
            eight &= tail if i + 8 > job.inner else <uint64_t> -1
            total += eight * 0x0101010101010101ULL >> 56
    return total


cdef void add_back(Job* job, Py_ssize_t real_positions) noexcept nogil:
    """Sums leave out each entry that equals the padding, without waiting to learn of
    its position. Whatever a channel then lacks were such entries, at real positions."""
    cdef double* out = <double*> job.out
    cdef double lacking, d
    cdef Py_ssize_t c
    for c in range(job.channels):
        lacking, d = real_positions - out[c], job.padding.number - job.table[c]
        if lacking:
            out[c] += lacking
            out[job.channels + c] += lacking * d
            out[2 * job.channels + c] += lacking * d * d
