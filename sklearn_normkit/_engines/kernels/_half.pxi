# float16, which NumPy converts one value at a time: six times as slowly as all the rest.

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint16_t, uint32_t

cdef extern from *:
    """
    #if defined(__AVX2__) && defined(__F16C__)
    #include <immintrin.h>
    #define NORMKIT_HAS_F16C 1
    #define NORMKIT_WIDEN_8(halves, out) \\
        _mm256_storeu_ps(out, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*) (halves))))
    #else
    #define NORMKIT_HAS_F16C 0
    #define NORMKIT_WIDEN_8(halves, out)
    #endif
    """
    bint NORMKIT_HAS_F16C
    void NORMKIT_WIDEN_8(const uint16_t* halves, float* out) nogil

cdef union Single:
    float value
    uint32_t bits

cdef union Double:
    double value
    int64_t bits


cdef void half_to_single(const uint16_t* halves, float* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef uint32_t size
    cdef Single normal, tiny
    if NORMKIT_HAS_F16C and n >= 8:
        for j in range(0, n - 8, 8):
            NORMKIT_WIDEN_8(halves + j, out + j)
        NORMKIT_WIDEN_8(halves + n - 8, out + n - 8)
        return
    for j in range(n):
        size = halves[j] & 0x7FFF
        # Rebias the exponent; twice over for infinity and NaN.
        normal.bits = (size << 13) + (0x70000000u if size >= 0x7C00 else 0x38000000u)
        tiny.value = <int> size * <float> 5.9604644775390625e-08  # 2**-24
        normal.bits = tiny.bits if size < 0x400 else normal.bits
        normal.bits |= (<uint32_t> halves[j] & 0x8000) << 16
        out[j] = normal.value


cdef void double_to_half(const double* values, uint16_t* out, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef int64_t exponent, bits
    cdef Double value, size, ruler, total
    for j in range(n):
        value.value = values[j]
        size.value = fabs(value.value)
        size.value = size.value if size.value < 65536 else 65536
        ruler.value = size.value if size.value > 6.103515625e-05 else 6.103515625e-05
        exponent = ruler.bits >> 52
        # Adding 2**52 last places of the half rounds to a whole number of them.
        ruler.bits = (exponent + 42) << 52
        total.value = size.value + ruler.value
        bits = ((exponent - 1009) << 10) + (total.bits - ruler.bits)
        bits = bits if value.value == value.value else 0x7E00
        out[j] = <uint16_t> (bits | ((value.bits >> 48) & 0x8000))
