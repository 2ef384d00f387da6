# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True
"""The compiled kernels. They trust compiled.py for shapes and dtypes."""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport INFINITY, NAN

include "_half.pxi"
include "_job.pxi"
include "_buffers.pxi"
include "_tiles.pxi"
include "_padding.pxi"
include "_marks.pxi"
include "_sums.pxi"
include "_extrema.pxi"
include "_maps.pxi"
include "_cells.pxi"
include "_dispatch.pxi"
include "_sparse.pxi"
include "_knots.pxi"
include "_choosing.pxi"
include "_sorting.pxi"
include "_binning.pxi"
include "_sifting.pxi"

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #define NORMKIT_HAS_AVX2 __builtin_cpu_supports("avx2")
    #else
    #define NORMKIT_HAS_AVX2 0
    #endif
    """
    int NORMKIT_HAS_AVX2


PLAIN = (False, None)  # as Marks in compiled.py


cdef summarize(Task task, x, keep, weight, table, out, bint skip_nan, marks=PLAIN):
    cdef Job job
    cdef Buffer result = borrow(out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    cdef double* rows = <double*> result.view.buf
    cdef Py_ssize_t c, channels = result.view.shape[1]
    cdef bint met_nan = False
    job.task, job.skip_nan, job.nan_fill = task, skip_nan, NAN
    for c in range(channels):
        rows[c] = 0
        rows[channels + c] = INFINITY if task == EXTREMA else 0
        rows[2 * channels + c] = -INFINITY if task == EXTREMA else 0
    run(&job, x, keep, weight, table, out, None, marks)
    for c in range(channels):
        met_nan |= rows[channels + c] != rows[channels + c]
    return met_nan and not skip_nan


def shifted_sums(x, keep, weight, shift, out, bint skip_nan, marks):
    """Fill out with the sums of w, w * d and w * d * d, where d is x - shift.

    Returns True if NaN spoiled them, and the call must be repeated with skip_nan.
    """
    return summarize(SUMS, x, keep, weight, shift, out, skip_nan, marks)


def moments(x, double[:, ::1] out):
    """Fill out with the weight, shift, residual and variance of a small float table,
    by the two passes of summaries.py. Returns False wherever that might take more."""
    cdef Py_ssize_t c
    cdef double n = x.shape[0], shift, bias, squares
    cdef bint single = x.itemsize == 4
    sums, shifts = out.base[1:], out.base[0]
    out[0, :] = 0
    if summarize(SUMS, x, None, None, shifts, sums, False):
        return False
    for c in range(out.shape[1]):
        out[0, c] = <float> (out[2, c] / n) if single else out[2, c] / n
    summarize(SUMS, x, None, None, shifts, sums, False)
    for c in range(out.shape[1]):
        shift, squares = out[0, c], out[3, c]
        out[0, c], out[1, c], out[2, c] = n, shift, out[2, c] / n
        bias = out[2, c] * out[2, c]
        out[3, c] = squares / n - bias
        if not (bias <= 2 * out[3, c] < 1e280):
            return False
        if not (single or squares > 1e-200 or fabs(shift) > 1e-100):
            return False
    return True


def extrema(x, keep, weight, out, marks):
    """Fill out with the weight, the minimum and the maximum of each channel."""
    summarize(EXTREMA, x, keep, weight, out, out, False, marks)


def tally(x, keep, weight, codes, shift, out):
    """Add to out, in shape (cells, 6), each cell's shifted sums; or, with no shift,
    its weight and extrema."""
    cdef Job job
    job.task, job.nan_fill = EXTREMA if shift is None else SUMS, NAN
    run(&job, x, keep, weight, out if shift is None else shift, out, codes)


def firsts(x, keep, weight, codes, out):
    """Replace the NaN of each cell in out by the cell's first finite value, if any."""
    cdef Job job
    job.task = FIRSTS
    run(&job, x, keep, weight, out, out, codes)


def apply(
    x, keep, affine, double hidden_fill, double nan_fill, out, codes=None,
    double limit=0, marks=PLAIN,
):
    """Map x into out, which may be x itself, and return the largest magnitude met.

    With codes, out is never x, and the result only tells if any was over the limit.
    """
    cdef Job job
    job.limit = limit
    job.task = MAP_TO_FLOAT if out.itemsize == 4 else MAP_TO_DOUBLE
    job.plain, job.peak = affine.plain, 0
    job.low, job.high = -INFINITY, INFINITY
    if affine.clip:
        job.low, job.high = affine.bounds
    job.hidden_fill, job.nan_fill = hidden_fill, nan_fill
    run(&job, x, keep, None, affine.table, out, codes, marks)
    return job.peak


def any_channel(flags, Py_ssize_t channels, Py_ssize_t inner):
    """Reduce booleans, seen as (outer, channels, inner), into their first channel."""
    cdef Buffer given = borrow(flags, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    with nogil:
        any_flag(<uint8_t*> given.view.buf, given.view.len, channels, inner)


def convert_half(source, target):
    """Copy float16 into float32, or round float64 into float16."""
    cdef Buffer given = borrow(source, PyBUF_C_CONTIGUOUS)
    cdef Buffer result = borrow(target, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    cdef const void* x = given.view.buf
    cdef Py_ssize_t n = given.view.len // given.view.itemsize
    with nogil:
        if given.view.itemsize == 2:
            half_to_single(<const uint16_t*> x, <float*> result.view.buf, n)
        else:
            double_to_half(<const double*> x, <uint16_t*> result.view.buf, n)


def has_avx2():
    return NORMKIT_HAS_AVX2 != 0
