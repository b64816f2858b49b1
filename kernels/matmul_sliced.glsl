// Split-K in one dispatch, for a small output and a long K. SPLITS workgroups share a tile. Within each, SLICES
// slices of threads take quads of K in turn, straight from memory, and are added in shared memory. The last
// workgroup to finish adds the workgroups' parts. Nothing is zeroed or waited for, and the sum's order is fixed.

const uint LANES_N = TILE_N / THREAD_N;
const uint LANES = TILE_M / THREAD_M * LANES_N;  // threads in a slice
const uint SLICES = THREADS / LANES;             // a power of two; TILE_K is 4 * SLICES * SPLITS
const uint STEPS = (K + TILE_K - 1) / TILE_K;

const uint TILE_QUADS = TILE_M * TILE_N / 4;
const uint PITCH = TILE_QUADS | 1;
const uint FOLDED = SLICES > 16 ? 4 : SLICES;  // many slices are first folded into this many, by more threads

shared vec4 slice_sums[SLICES * PITCH];
shared uint earlier;

const int BOTH_MEMORIES = gl_StorageSemanticsBuffer | gl_StorageSemanticsShared;

uint batch() { return gl_WorkGroupID.z / SPLITS; }
uint split() { return gl_WorkGroupID.z % SPLITS; }

// `place` is this thread's first quad of columns and first row, within the tile.
void accumulate(uint first_step, uint count, uint slice, uvec2 place) {
    const uint first_quad = gl_WorkGroupID.x * (TILE_N / 4) + place.x, first_m = gl_WorkGroupID.y * TILE_M + place.y;
    vec4 left[AHEAD][THREAD_M], right[AHEAD][4][QUADS_N];
    [[unroll]] for (uint s = 0; s < count; s++) {
        const uint quad_k = ((first_step + s) * SPLITS + split()) * SLICES + slice;
        [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
            left[s][i] = load_a4(batch(), first_m + i, quad_k);
        }
        [[unroll]] for (uint part = 0; part < 4; part++) {
            [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
                right[s][part][j] = load_b4(batch(), 4 * quad_k + part, first_quad + j * LANES_N);
            }
        }
    }
    [[unroll]] for (uint s = 0; s < count; s++) {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
                [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
                    sums[i][j] = fma(vec4(left[s][i][part]), right[s][part][j], sums[i][j]);
                }
            }
        }
    }
}

void fold_slices() {
    for (uint item = gl_LocalInvocationID.x; item < FOLDED * TILE_QUADS; item += THREADS) {
        const uint home = item / TILE_QUADS * PITCH + item % TILE_QUADS;
        vec4 sum = slice_sums[home];
        [[unroll]] for (uint further = FOLDED; further < SLICES; further += FOLDED) {
            sum += slice_sums[home + further * PITCH];
        }
        slice_sums[home] = sum;
    }
    barrier();
}

void store(uint item, vec4 sum) {
    const uint m = gl_WorkGroupID.y * TILE_M + item / (TILE_N / 4);
    store_c4(batch(), m, gl_WorkGroupID.x * (TILE_N / 4) + item % (TILE_N / 4), sum);
}

void add_parts_if_last(uint tile) {
    // The barriers extend one thread's release and acquire to its whole workgroup.
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, BOTH_MEMORIES, gl_SemanticsAcquireRelease);
    if (gl_LocalInvocationID.x == 0) {
        earlier = atomicAdd(arrivals[tile], 1, gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, BOTH_MEMORIES, gl_SemanticsAcquireRelease);
    if (earlier < SPLITS - 1) return;

    if (gl_LocalInvocationID.x == 0) arrivals[tile] = 0;
    for (uint item = gl_LocalInvocationID.x; item < TILE_QUADS; item += THREADS) {
        vec4 sum = vec4(0.0);
        [[unroll]] for (uint each = 0; each < SPLITS; each++) {
            sum += parts[(tile * SPLITS + each) * TILE_QUADS + item];
        }
        store(item, sum);
    }
}

void main() {
    const uint thread = gl_LocalInvocationID.x, slice = thread / LANES;
    const uvec2 place = uvec2(thread % LANES_N, thread % LANES / LANES_N * THREAD_M);

    clear_sums();
    for (uint step = 0; step + AHEAD <= STEPS; step += AHEAD) {
        accumulate(step, AHEAD, slice, place);
    }
    accumulate(STEPS - STEPS % AHEAD, STEPS % AHEAD, slice, place);

    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            slice_sums[slice * PITCH + (place.y + i) * (TILE_N / 4) + place.x + j * LANES_N] = sums[i][j];
        }
    }
    barrier();
    if (FOLDED < SLICES) fold_slices();

    const uint tile = (batch() * gl_NumWorkGroups.y + gl_WorkGroupID.y) * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    for (uint item = thread; item < TILE_QUADS; item += THREADS) {
        vec4 sum = slice_sums[item];
        [[unroll]] for (uint each = 1; each < FOLDED; each++) {
            sum += slice_sums[each * PITCH + item];
        }
        if (SPLITS == 1) store(item, sum);
        else parts[(tile * SPLITS + split()) * TILE_QUADS + item] = sum;
    }
    if (SPLITS > 1) add_parts_if_last(tile);
}
