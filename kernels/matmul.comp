#version 450
// A matrix product from two shared 32x32 tiles (the studies of tfjs#6688 and tfjs#6152).
//
// EACH        a thread makes EACH x EACH outputs
// SEQUENTIAL  0: a thread's rows and columns are adjacent. 1: neighbouring threads take neighbouring ones,
//             so that they touch neighbouring words in loads, shared reads and stores
// VEC4        1 holds a thread's four adjacent columns in one vec4
// ATOMIC      1 is split-K: each slice of K has a workgroup of its own, which adds its part to the output

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#define TILE 32
#define SIDE (TILE / EACH)

layout(local_size_x = SIDE, local_size_y = SIDE) in;
layout(push_constant) uniform Shape { uint M, N, K; };
layout(constant_id = 0) const uint SLICE = 32;  // of K, in split-K; a multiple of TILE

const bool WHOLE_M = false, WHOLE_N = false, WHOLE_K = false;
#include "matmul_operands.glsl"

// A word is what one access moves. Columns are counted in words.
#if VEC4
#define Word vec4
#define WIDTH 4
#define load_a_word load_a4
#define load_b_word load_b4
#define store_word store_c4
#else
#define Word float
#define WIDTH 1
#define load_a_word load_a
#define load_b_word load_b
#define store_word store_c
#endif
#define WORDS (EACH / WIDTH)

shared Word a_tile[TILE][TILE / WIDTH];
shared Word b_tile[TILE][TILE / WIDTH];

// Returns the i-th of the `count` rows or columns that a thread owns.
uint owned(uint thread, uint i, uint count) {
    return SEQUENTIAL == 1 ? thread + i * SIDE : thread * count + i;
}
uint my_row(uint i) { return owned(gl_LocalInvocationID.y, i, EACH); }
uint my_column(uint j) { return owned(gl_LocalInvocationID.x, j, WORDS); }

void main() {
    const uint first_row = gl_WorkGroupID.y * TILE;
    const uint first_column = gl_WorkGroupID.x * (TILE / WIDTH);
#if ATOMIC
    const uint slices = (K + SLICE - 1) / SLICE;
    const uint batch = gl_WorkGroupID.z / slices;
    const uint begin = gl_WorkGroupID.z % slices * SLICE, end = min(begin + SLICE, K);
#else
    const uint batch = gl_WorkGroupID.z;
    const uint begin = 0, end = K;
#endif

    Word sums[EACH][WORDS];
    [[unroll]] for (uint i = 0; i < EACH; i++) {
        [[unroll]] for (uint j = 0; j < WORDS; j++) {
            sums[i][j] = Word(0.0);
        }
    }

    for (uint first_k = begin; first_k < end; first_k += TILE) {
        [[unroll]] for (uint i = 0; i < EACH; i++) {
            [[unroll]] for (uint j = 0; j < WORDS; j++) {
                const uint row = my_row(i), column = my_column(j);
                a_tile[row][column] = load_a_word(batch, first_row + row, first_k / WIDTH + column);
                b_tile[row][column] = load_b_word(batch, first_k + row, first_column + column);
            }
        }
        barrier();
        for (uint step = 0; step < TILE; step += WIDTH) {
            [[unroll]] for (uint part = 0; part < WIDTH; part++) {
                const uint k = step + part;
                Word right[WORDS];
                [[unroll]] for (uint j = 0; j < WORDS; j++) {
                    right[j] = b_tile[k][my_column(j)];
                }
                [[unroll]] for (uint i = 0; i < EACH; i++) {
#if VEC4
                    const float left = a_tile[my_row(i)][step / 4][part];
#else
                    const float left = a_tile[my_row(i)][k];
#endif
                    [[unroll]] for (uint j = 0; j < WORDS; j++) {
                        sums[i][j] = fma(Word(left), right[j], sums[i][j]);
                    }
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < EACH; i++) {
        [[unroll]] for (uint j = 0; j < WORDS; j++) {
            store_word(batch, first_row + my_row(i), first_column + my_column(j), sums[i][j]);
        }
    }
}
