#version 450
// A row-major f16 matrix product with f32 sums, on KHR_cooperative_matrix.
//
// Each subgroup owns a block of the tile, as a grid of the device's matrices. K is walked in slabs of one matrix's
// depth. While one slab is multiplied, the next is read from shared memory, the one after is written there, and
// later ones travel from memory to registers, in words of eight halves. Rows of a come four slabs at a time, so
// that they are whole cache lines.
//
// ALIGNED  1 if K and N are divisible by 8, so that a word is one access

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#include "matmul_f16_tiles.glsl"

layout(constant_id = 7) const uint SUBGROUPS_M = 2;  // how the subgroups divide a tile
layout(constant_id = 8) const uint SUBGROUPS_N = 2;
layout(constant_id = 9) const uint MMA_M = 16;       // the device's matrix shape
layout(constant_id = 10) const uint MMA_N = 16;
layout(constant_id = 11) const uint MMA_K = 16;
layout(constant_id = 12) const uint AHEAD = 2;       // slabs of b on their way to registers: 1, 2 or 4
layout(constant_id = 13) const uint X1 = 0;
layout(constant_id = 14) const uint X2 = 0;
layout(constant_id = 15) const uint S1 = 0;
layout(constant_id = 16) const uint S2 = 0;

#if ALIGNED
#define Stored uvec4
#else
#define Stored float16_t
#endif
layout(binding = 0) readonly buffer A { Stored a[]; };
layout(binding = 1) readonly buffer B { Stored b[]; };
layout(binding = 2) writeonly buffer C { Stored c[]; };

#define Left coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define Result coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

const uint THREADS = gl_WorkGroupSize.x;
const uint DOWN = TILE_M / SUBGROUPS_M / MMA_M, ACROSS = TILE_N / SUBGROUPS_N / MMA_N;  // a subgroup's matrices
const uint STEP_K = 4 * MMA_K, STEPS = (K + STEP_K - 1) / STEP_K;
const bool WHOLE_M = M % TILE_M == 0, WHOLE_N = N % TILE_N == 0, WHOLE_K = K % STEP_K == 0;

// Shared memory holds a ring of six slabs of a, then two slabs of b. Odd pitches avoid bank conflicts.
const uint SLAB_WORDS = MMA_K / 8, A_WORDS = 4 * SLAB_WORDS, B_WORDS = TILE_N / 8;
const uint A_RING = 6 * SLAB_WORDS, A_PITCH = A_RING + 1, B_PITCH = B_WORDS + 1;
const uint B_AT = TILE_M * A_PITCH, STAGED = B_AT + 2 * MMA_K * B_PITCH;
const uint A_LOADS = TILE_M * A_WORDS / THREADS, B_LOADS = MMA_K * B_WORDS / THREADS;
const uint RESULT_ROWS = SUBGROUPS_M * MMA_M;  // that pass through shared memory at a time

shared uvec4 pool[STAGED > RESULT_ROWS * B_PITCH ? STAGED : RESULT_ROWS * B_PITCH];

uvec4 a_fetched[A_LOADS], b_fetched[AHEAD][B_LOADS];
Left left[2][DOWN];
Right right[2][ACROSS];
Sum sums[DOWN][ACROSS];

#if ALIGNED
#define LOAD_WORD(result, matrix, row, word, columns) result = matrix[(row) * (columns / 8) + (word)]
#else
#define LOAD_WORD(result, matrix, row, word, columns)                                     \
    [[unroll]] for (uint part = 0; part < 8; part++) {                                    \
        const uint column = 8 * (word) + part;                                            \
        if (column >= columns) continue;                                                  \
        const f16vec2 pair = f16vec2(matrix[(row) * columns + column], float16_t(0.0));   \
        result[part / 2] |= packFloat2x16(pair) << (part % 2 * 16);                       \
    }
#endif

uint a_row(uint i) { return gl_LocalInvocationID.x / A_WORDS + i * (THREADS / A_WORDS); }
uint b_row(uint i) { return gl_LocalInvocationID.x / B_WORDS + i * (THREADS / B_WORDS); }

// Subgroups take rows of matrices in turn, so that one row from each makes RESULT_ROWS adjacent rows.
uint my_row(uint i) { return i * RESULT_ROWS + gl_SubgroupID / SUBGROUPS_N * MMA_M; }
uint my_word(uint j) { return (gl_SubgroupID % SUBGROUPS_N * ACROSS + j) * (MMA_N / 8); }

// Slabs count from a step's first, and may run on into later steps. Beyond the last step it is fetched again,
// which costs less than a branch.

void fetch_a(uvec2 corner, uint step, uint from, uint to) {
    const uint word = min(step, STEPS - 1) * A_WORDS + gl_LocalInvocationID.x % A_WORDS;
    [[unroll]] for (uint i = from; i < to; i++) {
        const uint m = corner.x + a_row(i);
        a_fetched[i] = uvec4(0);
        if ((WHOLE_M || m < M) && (WHOLE_K || 8 * word < K)) LOAD_WORD(a_fetched[i], a, m, word, K);
    }
}

void fetch_b(uvec2 corner, uint step, uint slab) {
    const uint word = corner.y / 8 + gl_LocalInvocationID.x % B_WORDS;
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        const uint k = min(step + slab / 4, STEPS - 1) * STEP_K + b_row(i) + slab % 4 * MMA_K;
        uvec4 value = uvec4(0);
        if ((WHOLE_K || k < K) && (WHOLE_N || 8 * word < N)) LOAD_WORD(value, b, k, word, N);
        b_fetched[slab % AHEAD][i] = value;
    }
}

void stash_a(uint step, uint from, uint to) {
    const uint word = (step * A_WORDS + gl_LocalInvocationID.x % A_WORDS) % A_RING;
    [[unroll]] for (uint i = from; i < to; i++) {
        pool[a_row(i) * A_PITCH + word] = a_fetched[i];
    }
}

void stash_b(uint slab) {
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        const uint row = slab % 2 * MMA_K + b_row(i);
        pool[B_AT + row * B_PITCH + gl_LocalInvocationID.x % B_WORDS] = b_fetched[slab % AHEAD][i];
    }
}

void read_operands(uint step, uint slab) {
    const uint side = slab % 2, word = ((2 * step + slab / 2) % 3 * 2 + side) * SLAB_WORDS;
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
        coopMatLoad(right[side][j], pool, B_AT + side * MMA_K * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        coopMatLoad(left[side][i], pool, my_row(i) * A_PITCH + word, A_PITCH, ROW_MAJOR);
    }
}

void multiply(uint slab, uint from, uint to) {
    [[unroll]] for (uint i = from; i < to; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            sums[i][j] = coopMatMulAdd(left[slab % 2][i], right[slab % 2][j], sums[i][j]);
        }
    }
}

void fetches(uvec2 corner, uint step, uint slab) {
    fetch_b(corner, step, slab + 2 + AHEAD);
    if (X2 == 0 && slab == 2) fetch_a(corner, step + 2, 0, A_LOADS);
    if (X2 == 1 && slab == 1) fetch_a(corner, step + 2, 0, A_LOADS / 2);
    if (X2 == 1 && slab == 2) fetch_a(corner, step + 2, A_LOADS / 2, A_LOADS);
    if (X2 >= 2 && slab == 3) fetch_a(corner, step + 2, 0, A_LOADS / 2);
    if (X2 >= 2 && slab == 0) fetch_a(corner, step + 1, A_LOADS / 2, A_LOADS);
}

void advance(uvec2 corner, uint step, uint slab) {
    read_operands(step, slab + 1);
    multiply(slab, 0, S1);
    stash_b(slab + 2);
    if (X2 == 0 && slab == 2) stash_a(step + 1, 0, A_LOADS);
    if (X2 != 0 && slab == 1) stash_a(step + 1, 0, A_LOADS / 2);
    if (X2 != 0 && slab == 2) stash_a(step + 1, A_LOADS / 2, A_LOADS);
    if (X1 == 0) fetches(corner, step, slab);
    multiply(slab, S1, S2);
    barrier();
    if (X1 == 1) fetches(corner, step, slab);
    multiply(slab, S2, DOWN);
}

void store_word(uint m, uint word, uvec4 value) {
    if (!((WHOLE_M || m < M) && (WHOLE_N || 8 * word < N))) return;
#if ALIGNED
    c[m * (N / 8) + word] = value;
#else
    [[unroll]] for (uint part = 0; part < 8; part++) {
        if (8 * word + part < N) c[m * N + 8 * word + part] = unpackFloat2x16(value[part / 2])[part % 2];
    }
#endif
}

// Through shared memory, so that stores are whole words and can stop at an edge.
void store_sums(uvec2 corner) {
    const uint word = gl_LocalInvocationID.x % B_WORDS;
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        barrier();
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            coopMatStore(Result(sums[i][j]), pool, my_row(0) * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
        }
        barrier();
        [[unroll]] for (uint j = 0; j < RESULT_ROWS * B_WORDS / THREADS; j++) {
            store_word(corner.x + i * RESULT_ROWS + b_row(j), corner.y / 8 + word, pool[b_row(j) * B_PITCH + word]);
        }
    }
}

void main() {
    const uvec2 corner = tile_corner();
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            sums[i][j] = Sum(0.0);
        }
    }

    fetch_a(corner, 0, 0, A_LOADS);
    stash_a(0, 0, A_LOADS);
    fetch_a(corner, 1, 0, X2 >= 2 ? A_LOADS / 2 : A_LOADS);
    [[unroll]] for (uint slab = 0; slab < 2 + AHEAD; slab++) {
        fetch_b(corner, 0, slab);
        if (slab < 2) stash_b(slab);
    }
    barrier();
    read_operands(0, 0);
    barrier();

    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        [[unroll]] for (uint slab = 0; slab < 4; slab++) {
            advance(corner, step, slab);
        }
    }
    store_sums(corner);
}
