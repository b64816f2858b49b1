// Split-K inside the workgroup. The tile is tiny, so there are enough of them; each slice of threads takes every
// SLICES-th quad of K straight from memory, and the slices are added in shared memory. That needs no zeroing,
// no atomics and no second pass, and the order of the sum is fixed.

const uint LANES_N = TILE_N / THREAD_N;
const uint LANES = TILE_M / THREAD_M * LANES_N;  // threads in a slice
const uint SLICES = THREADS / LANES;             // TILE_K is 4 * SLICES
const uint STEPS = (K + TILE_K - 1) / TILE_K;
const uint AHEAD = X1;                           // steps whose loads are issued together

// The slices are added in two rounds: first into PARTS partial tiles, by as many threads as can help.
const uint TILE_QUADS = TILE_M * TILE_N / 4;
const uint PARTS = SLICES < X2 ? SLICES : X2;
const uint PITCH = TILE_QUADS | 1;

shared vec4 partial[SLICES * PITCH];

void accumulate(uint first_step, uint count, uint slice, uint first_m, uint first_quad) {
    vec4 left[AHEAD][THREAD_M], right[AHEAD][4][QUADS_N];
    [[unroll]] for (uint s = 0; s < AHEAD; s++) {
        if (s >= count) continue;
        const uint quad_k = (first_step + s) * SLICES + slice;
        [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
            left[s][i] = load_a4(gl_WorkGroupID.z, first_m + i, quad_k);
        }
        [[unroll]] for (uint part = 0; part < 4; part++) {
            [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
                right[s][part][j] = load_b4(gl_WorkGroupID.z, 4 * quad_k + part, first_quad + j * LANES_N);
            }
        }
    }
    [[unroll]] for (uint s = 0; s < AHEAD; s++) {
        if (s >= count) continue;
        [[unroll]] for (uint part = 0; part < 4; part++) {
            [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
                [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
                    sums[i][j] = fma(vec4(left[s][i][part]), right[s][part][j], sums[i][j]);
                }
            }
        }
    }
}

void main() {
    const uint thread = gl_LocalInvocationID.x;
    const uint slice = thread / LANES, my_row = thread % LANES / LANES_N * THREAD_M, my_quad = thread % LANES_N;
    const uint first_m = gl_WorkGroupID.y * TILE_M, first_quad = gl_WorkGroupID.x * (TILE_N / 4);

    clear_sums();
    for (uint step = 0; step + AHEAD <= STEPS; step += AHEAD) {
        accumulate(step, AHEAD, slice, first_m + my_row, first_quad + my_quad);
    }
    accumulate(STEPS - STEPS % AHEAD, STEPS % AHEAD, slice, first_m + my_row, first_quad + my_quad);

    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            partial[slice * PITCH + (my_row + i) * (TILE_N / 4) + my_quad + j * LANES_N] = sums[i][j];
        }
    }
    barrier();
    if (PARTS < SLICES) {
        for (uint item = thread; item < PARTS * TILE_QUADS; item += THREADS) {
            const uint home = item / TILE_QUADS * PITCH + item % TILE_QUADS;
            vec4 sum = partial[home];
            [[unroll]] for (uint further = PARTS; further < SLICES; further += PARTS) {
                sum += partial[home + further * PITCH];
            }
            partial[home] = sum;
        }
        barrier();
    }
    for (uint item = thread; item < TILE_QUADS; item += THREADS) {
        vec4 sum = partial[item];
        [[unroll]] for (uint part = 1; part < PARTS; part++) {
            sum += partial[part * PITCH + item];
        }
        store_c4(gl_WorkGroupID.z, first_m + item / (TILE_N / 4), first_quad + item % (TILE_N / 4), sum);
    }
}
