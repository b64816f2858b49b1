#version 450
// A row-major f16 matrix product with f32 sums, on KHR_cooperative_matrix.
//
// Each subgroup owns a block of the tile, as a grid of the device's matrices. A step of K has two sides, each one
// matrix deep. While one side is multiplied, the next is read from shared memory, the one after is written there,
// and the step after that travels from memory to registers, in words of eight halves.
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
layout(constant_id = 12) const uint EARLY = 1;       // a side's rows of products that come before its barrier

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
const uint TILE_K = 2 * MMA_K, STEPS = (K + TILE_K - 1) / TILE_K;
const bool WHOLE_M = M % TILE_M == 0, WHOLE_N = N % TILE_N == 0, WHOLE_K = K % TILE_K == 0;

// Shared memory holds two steps of a, then one of b. Odd pitches avoid bank conflicts.
const uint A_WORDS = TILE_K / 8, B_WORDS = TILE_N / 8;  // words in a row
const uint A_PITCH = A_WORDS + 1, B_PITCH = B_WORDS + 1;
const uint A_SIZE = TILE_M * A_PITCH, B_AT = 2 * A_SIZE, STAGED = B_AT + TILE_K * B_PITCH;
const uint A_LOADS = TILE_M * A_WORDS / THREADS, B_LOADS = MMA_K * B_WORDS / THREADS;  // both must be whole
const uint RESULT_ROWS = SUBGROUPS_M * MMA_M;  // rows that pass through shared memory at a time

shared uvec4 pool[STAGED > RESULT_ROWS * B_PITCH ? STAGED : RESULT_ROWS * B_PITCH];

uvec4 a_fetched[A_LOADS], b_fetched[2][B_LOADS];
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

// Neighbouring threads take rows four apart, whose words then fall in different banks.
uint a_row(uint i) {
    const uint row = gl_LocalInvocationID.x / A_WORDS;
    return (THREADS / A_WORDS % 8 == 0 ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row) + i * (THREADS / A_WORDS);
}
uint b_row(uint side, uint i) { return side * MMA_K + gl_LocalInvocationID.x / B_WORDS + i * (THREADS / B_WORDS); }

// Beyond the last step, these fetch it again: that costs less than a branch.

void fetch_a(uvec2 corner, uint step) {
    const uint word = min(step, STEPS - 1) * A_WORDS + gl_LocalInvocationID.x % A_WORDS;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        const uint m = corner.x + a_row(i);
        a_fetched[i] = uvec4(0);
        if ((WHOLE_M || m < M) && (WHOLE_K || 8 * word < K)) LOAD_WORD(a_fetched[i], a, m, word, K);
    }
}

void fetch_b(uvec2 corner, uint step, uint side) {
    const uint word = corner.y / 8 + gl_LocalInvocationID.x % B_WORDS;
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        const uint k = min(step, STEPS - 1) * TILE_K + b_row(side, i);
        b_fetched[side][i] = uvec4(0);
        if ((WHOLE_K || k < K) && (WHOLE_N || 8 * word < N)) LOAD_WORD(b_fetched[side][i], b, k, word, N);
    }
}

void stash_a(uint step) {
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        pool[step % 2 * A_SIZE + a_row(i) * A_PITCH + gl_LocalInvocationID.x % A_WORDS] = a_fetched[i];
    }
}

void stash_b(uint side) {
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        pool[B_AT + b_row(side, i) * B_PITCH + gl_LocalInvocationID.x % B_WORDS] = b_fetched[side][i];
    }
}

// Subgroups take rows of matrices in turn, so that one row from each makes RESULT_ROWS adjacent rows.
uint my_row(uint i) { return i * RESULT_ROWS + gl_SubgroupID / SUBGROUPS_N * MMA_M; }
uint my_word(uint j) { return (gl_SubgroupID % SUBGROUPS_N * ACROSS + j) * (MMA_N / 8); }

void read_operands(uint step, uint side) {
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
        coopMatLoad(right[side][j], pool, B_AT + side * MMA_K * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
    }
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        const uint at = step % 2 * A_SIZE + my_row(i) * A_PITCH + side * (MMA_K / 8);
        coopMatLoad(left[side][i], pool, at, A_PITCH, ROW_MAJOR);
    }
}

void multiply(uint side, uint from, uint to) {
    [[unroll]] for (uint i = from; i < to; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            sums[i][j] = coopMatMulAdd(left[side][i], right[side][j], sums[i][j]);
        }
    }
}

// A barrier falls among each side's products, so that the matrix units have work on both sides of it.
void advance(uvec2 corner, uint step) {
    read_operands(step, 1);
    stash_a(step + 1);
    stash_b(0);
    fetch_a(corner, step + 2);
    fetch_b(corner, step + 2, 0);
    multiply(0, 0, EARLY);
    barrier();
    multiply(0, EARLY, DOWN);

    read_operands(step + 1, 0);
    stash_b(1);
    fetch_b(corner, step + 2, 1);
    multiply(1, 0, EARLY);
    barrier();
    multiply(1, EARLY, DOWN);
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

// The results pass through shared memory, so that stores are whole words and can stop at an edge.
void store_sums(uvec2 corner) {
    const uint word = gl_LocalInvocationID.x % B_WORDS;
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        barrier();
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            coopMatStore(Result(sums[i][j]), pool, my_row(0) * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
        }
        barrier();
        [[unroll]] for (uint j = 0; j < RESULT_ROWS * B_WORDS / THREADS; j++) {
            const uint row = b_row(0, j);
            store_word(corner.x + i * RESULT_ROWS + row, corner.y / 8 + word, pool[row * B_PITCH + word]);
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

    fetch_a(corner, 0);
    fetch_b(corner, 0, 0);
    fetch_b(corner, 0, 1);
    stash_a(0);
    stash_b(0);
    stash_b(1);
    fetch_a(corner, 1);
    fetch_b(corner, 1, 0);
    fetch_b(corner, 1, 1);
    barrier();
    read_operands(0, 0);
    barrier();
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        advance(corner, step);
    }
    store_sums(corner);
}
