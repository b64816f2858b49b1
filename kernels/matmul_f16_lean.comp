#version 450
// The product of matmul_f16.comp for devices with few registers, such as Intel's.
//
// Nothing is fetched ahead, a subgroup owns only a short column of matrices, and no f16 accumulator is needed.
//
// ALIGNED  1 if K and N are divisible by 8, so that four halves are one access

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#include "matmul_f16_tiles.glsl"

layout(constant_id = 7) const uint MMA_M = 16;  // the device's matrix shape
layout(constant_id = 8) const uint MMA_N = 16;
layout(constant_id = 9) const uint MMA_K = 16;
layout(constant_id = 10) const uint DOWN = 2;   // matrices in a subgroup's column

#if ALIGNED
#define Stored f16vec4
#define PART(word, part) word[part]
const uint HALVES = 4;
#else
#define Stored float16_t
#define PART(word, part) word
const uint HALVES = 1;
#endif
layout(binding = 0) readonly buffer A { Stored a[]; };
layout(binding = 1) readonly buffer B { Stored b[]; };
layout(binding = 2) writeonly buffer C { float16_t c[]; };

#define Left coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

const uint THREADS = gl_WorkGroupSize.x, TILE_K = 32;
const uint A_PITCH = TILE_K + 8, B_PITCH = TILE_N + 8;

shared float16_t a_tile[TILE_M * A_PITCH];
shared float16_t b_tile[TILE_K * B_PITCH];
shared float c_tile[TILE_M * TILE_N];

// Copies a block of `size` rows and columns at `corner` of a matrix of `extent`, with zeros beyond its edges.
#define STAGE(tile, pitch, matrix, corner, size, extent)                                                    \
    for (uint at = HALVES * gl_LocalInvocationID.x; at < size.x * size.y; at += HALVES * THREADS) {         \
        const uvec2 within = uvec2(at / size.y, at % size.y), place = corner + within;                      \
        Stored word = Stored(0.0);                                                                          \
        if (all(lessThan(place, extent))) word = matrix[(place.x * extent.y + place.y) / HALVES];           \
        [[unroll]] for (uint part = 0; part < HALVES; part++) {                                             \
            tile[within.x * pitch + within.y + part] = PART(word, part);                                    \
        }                                                                                                   \
    }

void main() {
    const uvec2 corner = tile_corner();
    const uint top = gl_SubgroupID / (TILE_N / MMA_N) * DOWN * MMA_M, left = gl_SubgroupID % (TILE_N / MMA_N) * MMA_N;
    Sum sums[DOWN];
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        sums[i] = Sum(0.0);
    }

    [[dont_unroll]] for (uint first_k = 0; first_k < K; first_k += TILE_K) {
        STAGE(a_tile, A_PITCH, a, uvec2(corner.x, first_k), uvec2(TILE_M, TILE_K), uvec2(M, K))
        STAGE(b_tile, B_PITCH, b, uvec2(first_k, corner.y), uvec2(TILE_K, TILE_N), uvec2(K, N))
        barrier();
        [[dont_unroll]] for (uint k = 0; k < TILE_K; k += MMA_K) {
            Right columns;
            coopMatLoad(columns, b_tile, k * B_PITCH + left, B_PITCH, ROW_MAJOR);
            [[unroll]] for (uint i = 0; i < DOWN; i++) {
                Left rows;
                coopMatLoad(rows, a_tile, (top + i * MMA_M) * A_PITCH + k, A_PITCH, ROW_MAJOR);
                sums[i] = coopMatMulAdd(rows, columns, sums[i]);
            }
        }
        barrier();
    }

    // The results pass through shared memory, so that stores can stop at an edge.
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        coopMatStore(sums[i], c_tile, (top + i * MMA_M) * TILE_N + left, TILE_N, ROW_MAJOR);
    }
    barrier();
    for (uint at = gl_LocalInvocationID.x; at < TILE_M * TILE_N; at += THREADS) {
        const uvec2 place = corner + uvec2(at / TILE_N, at % TILE_N);
        if (place.x < M && place.y < N) c[place.x * N + place.y] = float16_t(c_tile[at]);
    }
}
