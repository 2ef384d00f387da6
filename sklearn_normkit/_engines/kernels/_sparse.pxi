# The sums of a sparse matrix's stored entries, where all of them count alike.

ctypedef fused index:
    int32_t
    int64_t

cdef struct Column:
    double shift, count, s1, s2

cdef enum:
    GROUP = 8  # entries whose columns are looked up before any sum is stored


cdef void empty_column(Column* column, double* out, size_t width) noexcept nogil:
    out[0] += column.count
    out[width] += column.s1
    out[2 * width] += column.s2
    column.count = column.s1 = column.s2 = 0


cdef inline bint sum_group(
    const real* x, const index* where, Py_ssize_t n, Column* columns, double* out,
    size_t width,
) noexcept nogil:
    cdef size_t[GROUP] at
    cdef double[GROUP] d
    cdef Column* column
    cdef Py_ssize_t j
    for j in range(n):
        at[j] = where[j]
        if at[j] >= width:
            return False
        d[j] = x[j] - columns[at[j]].shift
    for j in range(n):
        column = columns + at[j]
        if d[j] != d[j]:
            out[3 * width + at[j]] += 1
            continue
        column.count += 1
        column.s1 += d[j]
        column.s2 += d[j] * d[j]
        if column.count >= DEPTH:  # as a lane is, to bound its rounding
            empty_column(column, out + at[j], width)
    return True


cdef bint sum_stored(
    const real* x, const index* where, Py_ssize_t n, Column* columns, double* out,
    size_t width,
) noexcept nogil:
    cdef Py_ssize_t group, j, k, whole = n - n % GROUP
    for group in range(n // GROUP):
        j = group * GROUP
        if width > 8192 and j + 4 * GROUP <= n:  # the columns do not fit in cache
            for k in range(j + 3 * GROUP, j + 4 * GROUP):
                NORMKIT_PREFETCH(<void*> (<size_t> columns + sizeof(Column) * where[k]))
        if not sum_group(x + j, where + j, GROUP, columns, out, width):
            return False
    if not sum_group(x + whole, where + whole, n - whole, columns, out, width):
        return False
    for j in range(width):
        empty_column(columns + j, out + j, width)
    return True


def stored_sums(values, indices, double[:, ::1] columns, double[:, ::1] out):
    """Add to the rows of out the shifted sums of each column, and its count of NaN.

    Each row of columns is a shift and three zeros. Returns False if an index is out
    of bounds.
    """
    cdef Buffer data = borrow(values, PyBUF_C_CONTIGUOUS)
    cdef Buffer where = borrow(indices, PyBUF_C_CONTIGUOUS)
    cdef const void* x = data.view.buf
    cdef const void* at = where.view.buf
    cdef Column* sums = <Column*> &columns[0, 0]
    cdef double* rows = &out[0, 0]
    cdef Py_ssize_t n = min(data.view.shape[0], where.view.shape[0]), width = out.shape[1]
    cdef bint valid
    with nogil:
        if data.view.itemsize == 4 and where.view.itemsize == 4:
            valid = sum_stored(<const float*> x, <const int32_t*> at, n, sums, rows, width)
        elif data.view.itemsize == 4:
            valid = sum_stored(<const float*> x, <const int64_t*> at, n, sums, rows, width)
        elif where.view.itemsize == 4:
            valid = sum_stored(<const double*> x, <const int32_t*> at, n, sums, rows, width)
        else:
            valid = sum_stored(<const double*> x, <const int64_t*> at, n, sums, rows, width)
    return valid
