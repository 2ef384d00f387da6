# How the kernels walk one C-contiguous (outer, channels, inner) block.
#
# They go in tiles of up to LANES consecutive entries: several rows of a narrow table,
# some channels of a wide one, or a piece of one long run. Entry j of every tile in a
# strip belongs to the same channel, so each loop is elementwise over lanes. That
# vectorizes in every layout without reordering any sum, and gives the same bits at
# any vector width.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #if defined(__GNUC__)
    /* Without the empty asm, GCC drops a loop that only prefetches. */
    #define NORMKIT_PREFETCH(at) { __builtin_prefetch(at, 0, 3); __asm__ volatile(""); }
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
    MAP_TO_FLOAT
    MAP_TO_DOUBLE

cdef struct Strided:
    const char* data
    Py_ssize_t outer, channel, inner  # strides in bytes; 0 where it is broadcast

cdef struct Job:
    Task task
    Py_ssize_t outer, channels, inner
    Py_ssize_t tile_outer, tile_channels, tile_inner
    bint weighed  # there is a keep or a weight
    bint skip_nan  # sums only
    bint guarded  # either of the two
    Strided keep, weight
    const double* table  # per-channel parameters, one row each
    const Py_ssize_t* codes  # each row's group; NULL if all rows share their channels
    Py_ssize_t cells  # the length of the table's rows
    void* out
    bint plain
    double low, high, hidden_fill, nan_fill, limit, peak

cdef struct Tile:
    Py_ssize_t o, c, i  # where it starts
    Py_ssize_t no, nc, ni  # its shape
    Py_ssize_t offset, size

cdef uint8_t KEEP_ALL = 1
cdef double WEIGHT_ONE = 1


cdef void plan(Job* job, const Py_ssize_t* shape) noexcept nogil:
    job.outer, job.channels, job.inner = shape[0], shape[1], shape[2]
    job.tile_inner = min(job.inner, LANES)
    job.tile_channels = min(job.channels, LANES // job.tile_inner)
    job.tile_outer = 1
    if job.channels * job.inner <= LANES:
        job.tile_outer = LANES // (job.channels * job.inner)
        if job.tile_outer > 64:  # whole vectors, with no scalar tail
            job.tile_outer -= job.tile_outer % 32


cdef inline void place(const Job* job, Tile* tile) noexcept nogil:
    tile.no = min(job.tile_outer, job.outer - tile.o)
    tile.nc = min(job.tile_channels, job.channels - tile.c)
    tile.ni = min(job.tile_inner, job.inner - tile.i)
    tile.offset = (tile.o * job.channels + tile.c) * job.inner + tile.i
    tile.size = tile.no * tile.nc * tile.ni


cdef inline Tile first_tile(const Job* job, Py_ssize_t strip) noexcept nogil:
    """The first tile of a strip of channels. No later one is larger."""
    cdef Tile tile
    tile.o, tile.c, tile.i = 0, strip * job.tile_channels, 0
    place(job, &tile)
    return tile


cdef inline bint advance(const Job* job, Tile* tile) noexcept nogil:
    """Move to the strip's next tile; False at its end."""
    tile.i += job.tile_inner
    if tile.i >= job.inner:
        tile.i = 0
        tile.o += job.tile_outer
    place(job, tile)
    return tile.o < job.outer


cdef inline void fetch_ahead(const Job* job, const number* x, Tile tile) noexcept nogil:
    """Ask memory for the tile after the next, to arrive while these are worked on."""
    cdef Py_ssize_t line
    if advance(job, &tile) and advance(job, &tile):
        for line in range((tile.size * <int> sizeof(number) + 63) // 64):
            NORMKIT_PREFETCH(<const char*> (x + tile.offset) + 64 * line)


cdef inline Py_ssize_t strips(const Job* job) noexcept nogil:
    return (job.channels + job.tile_channels - 1) // job.tile_channels


cdef void spread(double* lanes, const double* row, const Tile* tile) noexcept nogil:
    """Give each lane its channel's entry of row."""
    cdef Py_ssize_t o, c, i
    for o in range(tile.no):
        for c in range(tile.nc):
            for i in range(tile.ni):
                lanes[(o * tile.nc + c) * tile.ni + i] = row[tile.c + c]


cdef inline void weigh_line(
    double* w, Py_ssize_t n,
    const char* keep, Py_ssize_t keep_step,
    const char* weight, Py_ssize_t weight_step,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value = (<const double*> weight)[0]
    if weight_step == 0 and keep_step == 0:
        value = value if keep[0] else 0
        for j in range(n):
            w[j] = value
    elif weight_step == 0 and keep_step == 1:
        for j in range(n):
            w[j] = value * <int> (keep[j] != 0)
    elif weight_step == sizeof(double) and keep_step == 0 and keep[0]:
        memcpy(w, weight, n * sizeof(double))
    else:
        for j in range(n):
            value = (<const double*> (weight + j * weight_step))[0]
            w[j] = value * <int> (keep[j * keep_step] != 0)


cdef inline const char* entry(
    const Strided* array, Py_ssize_t o, Py_ssize_t c, Py_ssize_t i
) noexcept nogil:
    return array.data + o * array.outer + c * array.channel + i * array.inner


cdef void weigh_columns(double* w, const Job* job, const Tile* tile) noexcept nogil:
    """As weigh, going down the columns, which are longer than the rows."""
    cdef double[LANES] column
    cdef Py_ssize_t o, j, width = tile.nc * tile.ni
    cdef const char* keep = NULL
    cdef const char* weight = NULL
    cdef const char* next_keep
    cdef const char* next_weight
    for j in range(width):
        next_keep = entry(&job.keep, tile.o, j // tile.ni, j % tile.ni)
        next_weight = entry(&job.weight, tile.o, j // tile.ni, j % tile.ni)
        if next_keep != keep or next_weight != weight:
            keep, weight = next_keep, next_weight
            weigh_line(column, tile.no, keep, job.keep.outer, weight, job.weight.outer)
        for o in range(tile.no):
            w[o * width + j] = column[o]


cdef void weigh(double* w, const Job* job, const Tile* tile) noexcept nogil:
    """Give each lane its entry's weight, or 0 where it is hidden."""
    cdef Py_ssize_t o, c
    cdef const char* keep
    cdef const char* weight
    if tile.no > tile.nc * tile.ni:
        weigh_columns(w, job, tile)
        return
    for o in range(tile.o, tile.o + tile.no):
        if job.inner == 1:
            keep = entry(&job.keep, o, tile.c, 0)
            weight = entry(&job.weight, o, tile.c, 0)
            weigh_line(w, tile.nc, keep, job.keep.channel, weight, job.weight.channel)
            w += tile.nc
            continue
        for c in range(tile.c, tile.c + tile.nc):
            if c > tile.c and job.keep.channel == 0 and job.weight.channel == 0:
                memcpy(w, w - tile.ni, tile.ni * sizeof(double))
            else:
                keep = entry(&job.keep, o, c, tile.i)
                weight = entry(&job.weight, o, c, tile.i)
                weigh_line(w, tile.ni, keep, job.keep.inner, weight, job.weight.inner)
            w += tile.ni


cdef inline void weigh_present(
    double* w, const Job* job, const number* row, const Tile* tile
) noexcept nogil:
    """As weigh, with 0 for NaN too if the job skips it."""
    cdef Py_ssize_t j
    cdef double weight
    if not job.weighed:
        for j in range(tile.size):
            w[j] = 1 if row[j] == row[j] else 0
        return
    weigh(w, job, tile)
    if job.skip_nan:
        for j in range(tile.size):
            weight = w[j]
            w[j] = weight if row[j] == row[j] else 0


cdef void drain_sum(double* row, number* lanes, const Tile* tile) noexcept nogil:
    """Add each lane to its channel's entry of row, and zero it."""
    cdef Py_ssize_t o, c, i, j = 0
    cdef double total
    for o in range(tile.no):
        for c in range(tile.nc):
            total = 0
            for i in range(tile.ni):
                total += lanes[j]
                lanes[j] = 0
                j += 1
            row[tile.c + c] += total


cdef void drain_range(
    double* low, double* high, const number* lows, const number* highs, const Tile* tile
) noexcept nogil:
    cdef Py_ssize_t o, c, i, j = 0
    for o in range(tile.no):
        for c in range(tile.c, tile.c + tile.nc):
            for i in range(tile.ni):
                low[c] = min(low[c], <double> lows[j])
                high[c] = max(high[c], <double> highs[j])
                j += 1
