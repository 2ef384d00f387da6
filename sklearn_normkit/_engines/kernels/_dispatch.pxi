cdef inline bint has_weighted_rows(const Job* job) noexcept nogil:
    """Whether long rows have one weight each, and nothing in them is absent."""
    if job.weight.data == NULL or job.weight.channel or job.weight.inner:
        return False
    return job.channels * job.inner >= 5 and job.keep.data == NULL and not job.skip_nan


cdef void run_typed(Job* job, const number* x) noexcept nogil:
    cdef Py_ssize_t strip
    cdef Tile first
    if job.codes != NULL:
        run_cells(job, x)
        return
    for strip in range(strips(job)):
        first = first_tile(job, strip)
        if job.task == MAP_TO_FLOAT:
            map_strip(job, x, <float*> job.out, first)
        elif job.task == MAP_TO_DOUBLE:
            map_strip(job, x, <double*> job.out, first)
        elif job.task == EXTREMA:
            if job.weight.data != NULL or (job.weighed and number not in real):
                weighted_range_strip(job, x, first)
            else:
                range_strip(job, x, first)
        elif number is uint8_t and not job.weighed:
            sum_byte_strip(job, <const uint8_t*> x, first)
        elif has_weighted_rows(job):
            sum_weighted_rows(job, x, first)
        elif job.weight.data != NULL or not sum_strip(job, x, first):
            weighted_sum_strip(job, x, first)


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
