// Large tiles, pipelined twice over: the next step's tiles travel from memory to registers, and the next k's
// operands from shared memory to registers, while the present ones are multiplied.

const uint QUADS_M = THREAD_M / 4;
const uint A_PITCH = TILE_M / 4 + 1;  // a is stored transposed; the extra quad spreads those stores over the banks
const uint B_PITCH = TILE_N / 4;
const uint A_QUADS = TILE_M * TILE_K / 4, B_QUADS = TILE_K * TILE_N / 4;
const uint A_LOADS = (A_QUADS + THREADS - 1) / THREADS, B_LOADS = (B_QUADS + THREADS - 1) / THREADS;
const uint STEPS = (K + TILE_K - 1) / TILE_K;

// Thirty-two threads form a team that owns a block of the tile. Only speed depends on a team being a subgroup.
const uint LANES_M = 8, LANES_N = 4;
const uint TEAMS_N = TILE_N / THREAD_N / LANES_N;

shared vec4 a_tile[TILE_K * A_PITCH];
shared vec4 b_tile[TILE_K * B_PITCH];

vec4 a_fetched[A_LOADS], b_fetched[B_LOADS];
vec4 left[2][QUADS_M], right[2][QUADS_N];

void fetch(uint step) {
    const uint thread = gl_LocalInvocationID.x, batch = gl_WorkGroupID.z;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        const uint row = thread / (TILE_K / 4) + i * (THREADS / (TILE_K / 4)), quad = thread % (TILE_K / 4);
        if (A_QUADS % THREADS == 0 || row < TILE_M) {
            a_fetched[i] = load_a4(batch, gl_WorkGroupID.y * TILE_M + row, step * (TILE_K / 4) + quad);
        }
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        const uint row = thread / B_PITCH + i * (THREADS / B_PITCH), quad = thread % B_PITCH;
        if (B_QUADS % THREADS == 0 || row < TILE_K) {
            b_fetched[i] = load_b4(batch, step * TILE_K + row, gl_WorkGroupID.x * B_PITCH + quad);
        }
    }
}

void stash() {
    const uint thread = gl_LocalInvocationID.x;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        const uint first_row = thread / (TILE_K / 4), further = i * (THREADS / (TILE_K / 4));
        const uint k = thread % (TILE_K / 4) * 4;
        if (A_QUADS % THREADS == 0 || first_row + further < TILE_M) {
            [[unroll]] for (uint part = 0; part < 4; part++) {
                a_tile[(k + part) * A_PITCH + first_row / 4 + further / 4][first_row % 4] = a_fetched[i][part];
            }
        }
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        if (B_QUADS % THREADS == 0 || thread + i * THREADS < B_QUADS) {
            b_tile[thread + i * THREADS] = b_fetched[i];
        }
    }
}

void read_operands(uint k, uvec2 my_quad) {
    [[unroll]] for (uint i = 0; i < QUADS_M; i++) {
        left[k % 2][i] = a_tile[k * A_PITCH + my_quad.y + i * LANES_M];
    }
    [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
        right[k % 2][j] = b_tile[k * B_PITCH + my_quad.x + j * LANES_N];
    }
}

void multiply(uint k) {
    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < THREAD_N; j++) {
            sums[i][j / 4][j % 4] = fma(left[k % 2][i / 4][i % 4], right[k % 2][j / 4][j % 4], sums[i][j / 4][j % 4]);
        }
    }
}

void main() {
    // Lanes pair up along both axes, which lets NVIDIA's shared memory serve a 128-bit read in half the cycles.
    const uint team = gl_LocalInvocationID.x / 32, lane = gl_LocalInvocationID.x % 32;
    const uvec2 my_quad = uvec2(
        team % TEAMS_N * LANES_N * QUADS_N + lane / 2 % LANES_N,
        team / TEAMS_N * LANES_M * QUADS_M + lane / (2 * LANES_N) * 2 + lane % 2);

    clear_sums();
    fetch(0);
    stash();
    barrier();
    read_operands(0, my_quad);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        fetch(min(step + 1, STEPS - 1));  // Fetching the last step twice costs less than a branch.
        [[unroll]] for (uint k = 0; k < TILE_K - 1; k++) {
            read_operands(k + 1, my_quad);
            multiply(k);
        }
        barrier();
        stash();
        barrier();
        read_operands(0, my_quad);
        multiply(TILE_K - 1);
    }

    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        const uint m = gl_WorkGroupID.y * TILE_M + (my_quad.y + i / 4 * LANES_M) * 4 + i % 4;
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            store_c4(gl_WorkGroupID.z, m, gl_WorkGroupID.x * B_PITCH + my_quad.x + j * LANES_N, sums[i][j]);
        }
    }
}
