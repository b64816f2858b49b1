// The constant shape of a tuned product, and how its threads share out a tile. Edge tests that cannot fail vanish.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint BATCH = 1;
layout(constant_id = 2) const uint M = 128;
layout(constant_id = 3) const uint N = 128;
layout(constant_id = 4) const uint K = 128;
layout(constant_id = 5) const uint THREAD_M = 4;  // a thread's rows: any number
layout(constant_id = 6) const uint THREAD_N = 4;  // a thread's columns: 4, 8 or 16
layout(constant_id = 7) const uint LANES_M = 8;   // threads down a tile: a power of two
layout(constant_id = 8) const uint LANES_N = 8;   // threads across a tile: a power of two
layout(constant_id = 9) const uint STEP = 4;      // how much of K a thread takes at a time: a multiple of 4

const uint THREADS = gl_WorkGroupSize.x, LANES = LANES_M * LANES_N;
const uint SLICES = THREADS / LANES;  // copies of a tile's threads that share out K: a power of two
const uint TILE_M = LANES_M * THREAD_M, TILE_N = LANES_N * THREAD_N;
const uint TILES_M = (M + TILE_M - 1) / TILE_M, TILES_N = (N + TILE_N - 1) / TILE_N;
const uint QUADS_N = THREAD_N / 4, ROW_QUADS = TILE_N / 4;

const int BOTH_MEMORIES = gl_StorageSemanticsBuffer | gl_StorageSemanticsShared;

// Where workgroups share a tile: their parts of it, and how many of them have left theirs.
// The counts start at zero, and every dispatch leaves them so.
layout(binding = 3) coherent buffer Parts { vec4 parts[]; };
layout(binding = 4) coherent buffer Arrivals { uint arrivals[]; };

shared uint earlier;

vec4 sums[THREAD_M][QUADS_N];

struct Tile { uint batch, m, n; };

// Tiles follow each other along the shorter side, so that the larger operand is read from memory once.
Tile tile_at(uint index) {
    const uint within = index % (TILES_M * TILES_N);
    const uvec2 place = TILES_M < TILES_N
        ? uvec2(within % TILES_M, within / TILES_M) : uvec2(within / TILES_N, within % TILES_N);
    return Tile(BATCH == 1 ? 0 : index / (TILES_M * TILES_N), place.x * TILE_M, place.y * TILE_N);
}

uint workgroup() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// A quad's columns are adjacent where one access can move all four. Otherwise they lie a quarter of the tile apart,
// so that neighbouring threads still touch neighbouring words.
uvec4 columns_of(Tile tile, uint quad, bool adjacent) {
    const uint first = tile.n + (adjacent ? 4 * quad : quad), apart = adjacent ? 1 : ROW_QUADS;
    return uvec4(first, first + apart, first + 2 * apart, first + 3 * apart);
}

// Loads beyond the last row or column repeat it, since what they feed is never stored.
uint row_to_load(uint m) { return M % TILE_M == 0 ? m : min(m, M - 1); }

uvec4 columns_to_load(Tile tile, uint quad, bool adjacent) {
    const uvec4 columns = columns_of(tile, quad, adjacent);
    const uvec4 within = adjacent ? min(columns.x, N - 4) + uvec4(0, 1, 2, 3) : min(columns, N - 1);
    return N % TILE_N == 0 ? columns : within;
}

void clear_sums() {
    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            sums[i][j] = vec4(0.0);
        }
    }
}

// Say that this workgroup has left its part of a tile. The last of `count` to do so may read all the parts.
bool arrives_last(uint counter, uint count) {
    // The barriers extend one thread's release and acquire to its whole workgroup.
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, BOTH_MEMORIES, gl_SemanticsAcquireRelease);
    if (gl_LocalInvocationID.x == 0) {
        earlier = atomicAdd(arrivals[counter], 1, gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
        if (earlier == count - 1) arrivals[counter] = 0;
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, BOTH_MEMORIES, gl_SemanticsAcquireRelease);
    return earlier == count - 1;
}
