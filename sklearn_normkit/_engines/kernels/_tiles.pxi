cdef struct Tile:
    Py_ssize_t o, c, i  # where it starts
    Py_ssize_t no, nc, ni  # its shape
    Py_ssize_t offset, size, span
    Py_ssize_t lanes  # the size of the strip's first tile; no later one is larger
    Py_ssize_t ahead


cdef void plan(Job* job, const Py_ssize_t* shape) noexcept nogil:
    job.outer, job.channels, job.inner = shape[0], shape[1], shape[2]
    job.tile_inner = min(job.inner, LANES)
    job.tile_channels = min(job.channels, LANES // job.tile_inner)
    job.tile_outer, job.ahead, job.half = 1, AHEAD, False
    job.inverted, job.padding = False, Padding(NULL, 0, False, False)
    if job.channels * job.inner <= LANES:
        job.tile_outer = LANES // (job.channels * job.inner)
        if job.tile_outer > 64:  # whole vectors, with no scalar tail
            job.tile_outer -= job.tile_outer % 32


cdef void plan_slabs(Job* job) noexcept nogil:
    """Slabs pay if they fit in cache, and would otherwise be read in several passes."""
    cdef Py_ssize_t row = job.channels * job.inner, size = job.itemsize
    cdef bint padded = job.padding.value != NULL
    cdef Py_ssize_t least = max(RUN // (job.tile_channels * job.inner), 1)
    cdef bint narrow = job.tile_channels == job.channels
    job.slab, job.ahead = max(SLAB // (row * size), least), 0
    if job.slab * row * size > 2 * SLAB or job.codes != NULL or (narrow and not padded):
        job.slab, job.ahead = job.slab if padded else job.outer, AHEAD
        if not narrow and job.inner < 2 * AHEAD:  # in a later row
            job.ahead = max(AHEAD // max(job.inner, LANES), 1) * row
    job.slab = min(job.slab, job.outer)


cdef inline Py_ssize_t entries(const Job* job) noexcept nogil:
    return job.outer * job.channels * job.inner


cdef inline void place(const Job* job, Tile* tile) noexcept nogil:
    cdef Py_ssize_t done
    tile.no = min(job.tile_outer, job.outer - tile.o)
    tile.nc = min(job.tile_channels, job.channels - tile.c)
    tile.ni = min(job.tile_inner, job.inner - tile.i)
    tile.offset = (tile.o * job.channels + tile.c) * job.inner + tile.i
    tile.span = tile.size = tile.no * tile.nc * tile.ni
    tile.lanes = max(tile.lanes, tile.size)
    if tile.size == tile.lanes and tile.offset + LANES <= entries(job):
        tile.span = (tile.size + 31) & -32
    tile.ahead = job.ahead
    if not job.ahead:  # the strips share out the next slab, in the order of its memory
        done = (tile.c * job.outer + tile.o * tile.nc) * job.inner + tile.i
        tile.ahead = entries(job) + done - tile.offset


cdef inline Tile first_tile(const Job* job, Py_ssize_t strip) noexcept nogil:
    """The first tile of a strip of channels."""
    cdef Tile tile
    tile.o, tile.c, tile.i, tile.lanes = 0, strip * job.tile_channels, 0, 0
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


cdef inline void fetch(const char* start, Py_ssize_t length) noexcept nogil:
    """Ask memory for some bytes, to arrive while those before them are worked on."""
    cdef size_t line = <size_t> start & -64
    while line < <size_t> start + length:
        NORMKIT_PREFETCH(<const void*> line)
        line += 64


cdef inline void fetch_ahead(const Job* job, const number* x, Tile tile) noexcept nogil:
    cdef Py_ssize_t size = 2 if job.half else sizeof(number)
    fetch(<const char*> x + (tile.offset + tile.ahead) * size, tile.size * size)


cdef inline const number* read(
    const Job* job, const number* x, const Tile* tile, number* lanes
) noexcept nogil:
    """The tile's entries: where they lie, or widened into lanes."""
    if number is float and job.half:
        half_to_single(<const uint16_t*> x + tile.offset, lanes, tile.span)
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
    cdef Py_ssize_t c, j, period = tile.nc * tile.ni
    cdef double value
    for c in range(tile.nc):
        value = row[tile.c + c]
        for j in range(tile.ni):
            lanes[c * tile.ni + j] = value
    for j in range(period, tile.size):
        lanes[j] = lanes[j - period]
    for j in range(tile.size, tile.span):
        lanes[j] = 0


cdef inline double total_of(const number* lanes, Py_ssize_t n) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef int64_t count = 0
    cdef Py_ssize_t j
    if number is int16_t or number is int32_t:
        for j in range(n):
            count += lanes[j]
        return count
    else:
        while n >= 4:
            n -= 4
            a, b, c, d = a + lanes[n], b + lanes[n + 1], c + lanes[n + 2], d + lanes[n + 3]
        for j in range(n):
            a += lanes[j]
        return (a + c) + (b + d)


cdef void drain_sum(double* row, number* lanes, const Tile* tile) noexcept nogil:
    """Add each lane to its channel's entry of row, and zero it."""
    cdef Py_ssize_t o, c, nc = tile.nc, ni = tile.ni
    row += tile.c
    for o in range(tile.no):
        for c in range(nc if ni == 1 else 0):
            row[c] += lanes[o * nc + c]
        for c in range(0 if ni == 1 else nc):
            row[c] += total_of(lanes + (o * nc + c) * ni, ni)
    memset(lanes, 0, tile.span * sizeof(number))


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
