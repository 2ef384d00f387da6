# Conversions from and to float16, which are called halves here.
#
# NumPy converts halves one at a time, which takes six times as long as all the rest of
# a pass. These loops work on the bits, and vectorize.
#
#              sign   exponent (bias)   fraction
#     float16   1        5   (15)          10
#     float32   1        8  (127)          23
#     float64   1       11 (1023)          52

cdef extern from *:
    """
    #if defined(__AVX2__) && defined(__F16C__)
    #include <immintrin.h>
    #define NORMKIT_HAS_F16C 1
    #define NORMKIT_WIDEN_8(halves, out) _mm256_storeu_ps( \\
        out, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*) (halves))))
    #else
    #define NORMKIT_HAS_F16C 0
    #define NORMKIT_WIDEN_8(halves, out)
    #endif
    """
    bint NORMKIT_HAS_F16C
    # This converts eight halves to float32 in one instruction.
    void NORMKIT_WIDEN_8(const uint16_t* halves, float* out) nogil

cdef enum:
    HALF_SIGN = 0x8000
    HALF_MAGNITUDE = 0x7FFF
    HALF_SMALLEST_NORMAL = 0x0400
    HALF_INFINITY = 0x7C00
    HALF_NAN = 0x7E00
    # This is the difference of the biases, 127 - 15, in a float32's exponent field.
    FLOAT_REBIAS = 0x38000000


cdef void convert_half_to_float(
    const uint16_t* halves, float* out, Py_ssize_t size
) noexcept nogil:
    """Write `size` float16 values, given by their bits, to `out` as float32."""
    cdef Py_ssize_t index
    cdef uint32_t magnitude, rebias
    cdef FloatBits result, subnormal
    cdef float subnormal_spacing = 5.9604644775390625e-08  # This is 2**-24.
    if NORMKIT_HAS_F16C and size >= 8:
        for index in range(0, size - 8, 8):
            NORMKIT_WIDEN_8(halves + index, out + index)
        # The last eight may overlap those before them, so no remainder is left.
        NORMKIT_WIDEN_8(halves + size - 8, out + size - 8)
        return
    for index in range(size):
        magnitude = halves[index] & HALF_MAGNITUDE
        # Infinity and NaN are rebiased twice, which sets all their exponent bits.
        rebias = 2 * FLOAT_REBIAS if magnitude >= HALF_INFINITY else FLOAT_REBIAS
        # The fraction grows from 10 bits to 23, and the exponent gets float32's bias.
        result.bits = (magnitude << (23 - 10)) + rebias
        # A subnormal is its bits times 2**-24. Both cases are computed, to vectorize.
        subnormal.value = <int> magnitude * subnormal_spacing
        if magnitude < HALF_SMALLEST_NORMAL:
            result.bits = subnormal.bits
        result.bits |= (<uint32_t> halves[index] & HALF_SIGN) << 16
        out[index] = result.value


cdef void convert_double_to_half(
    const double* values, uint16_t* out, Py_ssize_t size
) noexcept nogil:
    """Round `size` float64 values to the nearest float16, and write those bits."""
    cdef Py_ssize_t index
    cdef int64_t exponent, last_places, bits
    cdef double magnitude
    cdef DoubleBits source, normal, addend, total
    cdef double overflow = 65536  # This is 2**16, whose half is infinity.
    cdef double smallest_normal = 6.103515625e-05  # This is 2**-14.
    for index in range(size):
        source.value = values[index]
        magnitude = fabs(source.value)
        magnitude = magnitude if magnitude < overflow else overflow
        # Subnormal halves have the same last place as the smallest normal one.
        normal.value = magnitude if magnitude > smallest_normal else smallest_normal
        exponent = normal.bits >> 52
        # The addend is a power of two whose last place is that of the float16. So the
        # addition rounds, and the difference of the bits counts those last places.
        addend.bits = (exponent + (52 - 10)) << 52
        total.value = magnitude + addend.value
        last_places = total.bits - addend.bits
        # The exponent's bias goes from 1023 to 15. The count includes the implicit
        # leading bit, which adds 1 to the exponent, so 1 more is taken off.
        bits = ((exponent - (1023 - 15 + 1)) << 10) + last_places
        if is_nan(source.value):
            bits = HALF_NAN
        out[index] = <uint16_t> (bits | ((source.bits >> 48) & HALF_SIGN))
