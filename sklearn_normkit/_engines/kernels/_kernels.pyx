# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True
"""The compiled kernels. They trust compiled.py for shapes and dtypes."""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.math cimport INFINITY, NAN

include "_half.pxi"
include "_tiles.pxi"
include "_padding.pxi"
include "_marks.pxi"
include "_cells.pxi"
include "_loops.pxi"
include "_sparse.pxi"
include "_ranks.pxi"
include "_knots.pxi"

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


cdef class Buffer:
    """An array's memory. Typed memoryviews would triple the cost of a one-row call."""

    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef Buffer borrow(array, int flags):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    PyObject_GetBuffer(array, &buffer.view, flags)
    return buffer


cdef Buffer borrow_strided(Strided* target, array):
    target.data = NULL
    target.outer = target.channel = target.inner = 0
    if array is None:
        return None
    cdef Buffer buffer = borrow(array, PyBUF_STRIDES)
    cdef const Py_buffer* view = &buffer.view
    target.data = <const char*> view.buf
    target.outer = view.strides[0] if view.shape[0] > 1 else 0
    target.channel = view.strides[1] if view.shape[1] > 1 else 0
    target.inner = view.strides[2] if view.shape[2] > 1 else 0
    target.last = entry(target, view.shape[0] - 1, view.shape[1] - 1, view.shape[2] - 1)
    return buffer


cdef void run_any(Job* job, Py_UCS4 kind) noexcept nogil:
    cdef const void* x = job.x
    cdef Py_ssize_t size = job.itemsize
    if kind == "f" and size <= 4:
        run_typed(job, <const float*> x)
    elif kind == "f":
        run_typed(job, <const double*> x)
    elif size == 1:
        run_typed(job, <const uint8_t*> x)
    elif size == 2 and kind == "u":
        run_typed(job, <const uint16_t*> x)
    elif size == 2:
        run_typed(job, <const int16_t*> x)
    elif size == 4:
        run_typed(job, <const int32_t*> x)
    else:
        run_typed(job, <const int64_t*> x)


cdef void run_slabs(Job* job, Py_UCS4 kind) noexcept nogil:
    """A slab of rows at a time, so that memory is read in order, and once: its padding
    is found and its strips are worked on in cache, while the next one is fetched."""
    cdef Py_ssize_t left = job.outer, real_positions = 0
    cdef uint8_t* flags = <uint8_t*> job.keep.data
    cdef bint padded = job.padding.value != NULL
    while True:
        job.outer = min(job.slab, left)
        if padded and not job.padding.by_entry:
            differing(job, 0, entries(job))
            any_flag(flags, entries(job), job.channels, job.inner)
        run_any(job, kind)
        if job.padding.by_entry:
            any_flag(flags, entries(job), job.channels, job.inner)
            real_positions += count_real(job)
        left -= job.outer
        if not left:
            break
        job.x += entries(job) * job.itemsize
        if job.task == MAP_TO_FLOAT:
            job.out = <float*> job.out + entries(job)
        elif job.task == MAP_TO_DOUBLE:
            job.out = <double*> job.out + entries(job)
        if job.keep.data != NULL and not padded:
            job.keep.data += job.outer * job.keep.outer
        if job.weight.data != NULL:
            job.weight.data += job.outer * job.weight.outer
    if job.padding.by_entry:
        add_back(job, real_positions)


cdef run(Job* job, x, keep, weight, table, out, codes=None, marks=PLAIN):
    inverted, value = marks
    cdef Buffer values = borrow(x, PyBUF_C_CONTIGUOUS)
    cdef Buffer parameters = borrow(table, PyBUF_C_CONTIGUOUS)
    cdef Buffer result = borrow(out, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    # Named so that their memory is held until the function returns.
    cdef Buffer keeps = borrow_strided(&job.keep, keep)
    cdef Buffer weights = borrow_strided(&job.weight, weight)
    cdef Py_UCS4 kind = x.dtype.kind
    job.x, job.itemsize = <const char*> values.view.buf, values.view.itemsize
    cdef Py_ssize_t[3] shape = [values.view.shape[0], values.view.shape[1], 1]
    if values.view.ndim == 3:
        shape[2] = values.view.shape[2]
    cdef Buffer groups = None if codes is None else borrow(codes, PyBUF_C_CONTIGUOUS)
    job.codes = NULL if codes is None else <Py_ssize_t*> groups.view.buf
    job.cells = parameters.view.shape[parameters.view.ndim - 1]
    if codes is None and job.cells != shape[1]:
        raise ValueError("The parameters are not those of the block's channels.")
    plan(job, shape)
    cdef Py_ssize_t row = job.channels * job.inner
    job.weighed = keep is not None or weight is not None or value is not None
    job.inverted = inverted
    job.half = kind == "f" and job.itemsize == 2
    job.table = <const double*> parameters.view.buf
    job.out = result.view.buf
    cdef Buffer held
    cdef char* flags
    if value is not None:
        held = borrow(value, PyBUF_C_CONTIGUOUS)
        job.padding = Padding(
            held.view.buf, float(value), kind == "f" and value == 0,
            job.task == SUMS and weight is None and not job.skip_nan,
        )
    plan_slabs(job)
    if value is not None:
        flags = room = bytearray(job.slab * row + 8)
        job.keep = Strided(flags, flags + len(room) - 1, row, 0, job.inner > 1)
    with nogil:
        run_slabs(job, kind)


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
