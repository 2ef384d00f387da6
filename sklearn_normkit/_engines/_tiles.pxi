# How the kernels walk one C-contiguous (outer, channels, inner) block.
#
# They go in tiles of up to LANES consecutive entries: several rows of a narrow table,
# some channels of a wide one, or a piece of one long run. Entry j of every tile in a
# strip belongs to the same channel, so each loop is elementwise over lanes. That
# vectorizes in every layout without reordering any sum, and gives the same bits at
# any vector width.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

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
    AHEAD = 6  # tiles that are on their way from memory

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

cdef struct Job:
    Task task
    Py_ssize_t outer, channels, inner
    Py_ssize_t tile_outer, tile_channels, tile_inner
    Py_ssize_t ahead  # entries from a tile to the one that is fetched meanwhile
    bint half  # the entries are float16, though they are typed as float
    bint weighed  # there is a keep or a weight
    bint skip_nan  # sums only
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


cdef void plan(Job* job, const Py_ssize_t* shape) noexcept nogil:
    job.outer, job.channels, job.inner = shape[0], shape[1], shape[2]
    job.tile_inner = min(job.inner, LANES)
    job.tile_channels = min(job.channels, LANES // job.tile_inner)
    job.tile_outer, job.half = 1, False
    if job.channels * job.inner <= LANES:
        job.tile_outer = LANES // (job.channels * job.inner)
        if job.tile_outer > 64:  # whole vectors, with no scalar tail
            job.tile_outer -= job.tile_outer % 32
    job.ahead = AHEAD * LANES
    if job.tile_channels < job.channels and job.inner < 2 * job.ahead:  # in a later row
        job.ahead = max(job.ahead // max(job.inner, LANES), 1) * job.channels * job.inner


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
    """Ask memory for a later tile, to arrive while those before it are worked on."""
    cdef Py_ssize_t line, size = 2 if job.half else sizeof(number)
    for line in range((tile.size * size + 63) >> 6):
        NORMKIT_PREFETCH(<const char*> x + (tile.offset + job.ahead) * size + 64 * line)


cdef inline const number* read(
    const Job* job, const number* x, const Tile* tile, number* lanes
) noexcept nogil:
    """The tile's entries: where they lie, or widened into lanes."""
    if number is float and job.half:
        half_to_single(<const uint16_t*> x + tile.offset, lanes, tile.size)
        return lanes
    return x + tile.offset


cdef inline const char* entry(
    const Strided* array, Py_ssize_t o, Py_ssize_t c, Py_ssize_t i
) noexcept nogil:
    return array.data + o * array.outer + c * array.channel + i * array.inner


cdef inline Py_ssize_t strips(const Job* job) noexcept nogil:
    return (job.channels + job.tile_channels - 1) // job.tile_channels


cdef void spread(double* lanes, const double* row, const Tile* tile) noexcept nogil:
    """Give each lane its channel's entry of row."""
    cdef Py_ssize_t o, c, i
    for o in range(tile.no):
        for c in range(tile.nc):
            for i in range(tile.ni):
                lanes[(o * tile.nc + c) * tile.ni + i] = row[tile.c + c]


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
