# How the kernels walk one C-contiguous (outer, channels, inner) block.
#
# They go in tiles of up to LANES consecutive entries: several rows of a narrow table,
# some channels of a wide one, or a piece of one long run. Entry j of every tile in a
# strip belongs to the same channel, so each loop is elementwise over lanes. That
# vectorizes in every layout without reordering any sum, and gives the same bits at
# any vector width.
#
# A tile's span is its size, rounded up to whole vectors wherever the entries after it
# can be read. Those land in spare lanes, which are never drained.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

cdef extern from *:
    """
    #if defined(__GNUC__)
    /* Without the empty asm, GCC drops a loop that only prefetches. */
    #define NORMKIT_PREFETCH(at) { __builtin_prefetch(at, 0, 2); __asm__ volatile(""); }
    #else
    #define NORMKIT_PREFETCH(at)
    #endif
    """
    void NORMKIT_PREFETCH(const void* address) nogil

cdef enum:
    LANES = 256
    # A lane is emptied after this many tiles, which bounds its rounding error at
    # 1e-13, and keeps counts exact in float32.
    DEPTH = 1024
    AHEAD = 2048  # entries that are on their way from memory
    SLAB = 262144  # bytes; two slabs and their flags fit in a core's own cache
    RUN = 8192  # but a strip gets this many entries of each, to repay its set-up

ctypedef fused number:
    float
    double
    uint8_t
    int16_t
    uint16_t
    int32_t
    int64_t

ctypedef fused real:
    float
    double

cdef enum Task:
    SUMS
    EXTREMA
    FIRSTS
    MAP_TO_FLOAT
    MAP_TO_DOUBLE

cdef struct Strided:
    const char* data  # NULL if there is no such array
    const char* last  # the entry at the far corner
    Py_ssize_t outer, channel, inner  # strides in bytes; 0 where it is broadcast

cdef struct Padding:
    void* value  # in the entries' own type, and not NaN; NULL if there is none
    double number  # the same
    bint either_sign  # it is a floating zero
    bint by_entry  # see add_back

cdef struct Job:
    Task task
    const char* x  # the slab
    Py_ssize_t itemsize
    Py_ssize_t outer, channels, inner
    Py_ssize_t tile_outer, tile_channels, tile_inner
    Py_ssize_t slab  # the rows that are worked on together
    Py_ssize_t ahead  # entries from a tile to those fetched meanwhile; 0 for a slab
    bint half  # the entries are float16, though they are typed as float
    bint weighed  # there is a keep or a weight
    bint inverted  # keep is set where an entry is hidden
    bint skip_nan  # sums only
    Strided keep, weight  # with padding, keep is room for the slab's flags
    Padding padding
    const double* table  # per-channel parameters, one row each
    const Py_ssize_t* codes  # each row's group; NULL if all rows share their channels
    Py_ssize_t cells  # the length of the table's rows
    void* out
    bint plain
    double low, high, hidden_fill, nan_fill, limit, peak
