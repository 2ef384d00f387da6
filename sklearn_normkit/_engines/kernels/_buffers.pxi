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
