#version 450
// A row-major f16 matrix product with f32 sums, on NV_cooperative_matrix2. One matrix is a whole tile, which the
// driver stages, pipelines and divides among the subgroups.
//
// WHOLE_TILES  1 if the tiles divide M, N and K

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require

#include "matmul_f16_tiles.glsl"

layout(constant_id = 7) const uint TILE_K = 64;
layout(constant_id = 8) const uint UNROLL = 1;  // the driver pipelines only within one turn of the loop

layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer B { float16_t b[]; };
layout(binding = 2) writeonly buffer C { float16_t c[]; };

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, use>
#define Sum Matrix(float, TILE_M, TILE_N, gl_MatrixUseAccumulator)
#define Result Matrix(float16_t, TILE_M, TILE_N, gl_MatrixUseAccumulator)

// Beyond an edge, a clamped layout reads zero and drops stores.
#if WHOLE_TILES
#define EDGES gl_CooperativeMatrixClampModeUndefinedNV
#else
#define EDGES gl_CooperativeMatrixClampModeConstantNV
#endif
#define LAYOUT(name, rows, columns) \
    tensorLayoutNV<2, EDGES> name = setTensorLayoutDimensionNV(createTensorLayoutNV(2, EDGES), rows, columns)

const uint STEPS = (K + TILE_K - 1) / TILE_K;

void main() {
    const uvec2 corner = tile_corner();
    LAYOUT(a_layout, M, K);
    LAYOUT(b_layout, K, N);
    LAYOUT(c_layout, M, N);

    Sum sum = Sum(0.0);
    [[dont_unroll]] for (uint first = 0; first < STEPS; first += UNROLL) {
        [[unroll]] for (uint further = 0; further < UNROLL; further++) {
            if (STEPS % UNROLL != 0 && first + further >= STEPS) continue;
            const uint k = (first + further) * TILE_K;
            Matrix(float16_t, TILE_M, TILE_K, gl_MatrixUseA) left;
            Matrix(float16_t, TILE_K, TILE_N, gl_MatrixUseB) right;
            coopMatLoadTensorNV(left, a, 0, sliceTensorLayoutNV(a_layout, corner.x, TILE_M, k, TILE_K));
            coopMatLoadTensorNV(right, b, 0, sliceTensorLayoutNV(b_layout, k, TILE_K, corner.y, TILE_N));
            sum = coopMatMulAdd(left, right, sum);
        }
    }
    coopMatStoreTensorNV(Result(sum), c, 0, sliceTensorLayoutNV(c_layout, corner.x, TILE_M, corner.y, TILE_N));
}
