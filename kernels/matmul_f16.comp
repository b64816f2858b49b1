#version 450
// A row-major f16 matrix product with f32 sums, on cooperative matrices.
//
// WORKGROUP_SCOPE  0 uses KHR_cooperative_matrix and stages the tiles itself. 1 hands whole tiles to the driver,
//                  through NV_cooperative_matrix2

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#if WORKGROUP_SCOPE
#extension GL_NV_cooperative_matrix2 : require
#else
#extension GL_KHR_shader_subgroup_basic : require
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint M = 128;
layout(constant_id = 2) const uint N = 128;
layout(constant_id = 3) const uint K = 128;
layout(constant_id = 4) const uint TILE_M = 64;
layout(constant_id = 5) const uint TILE_N = 64;
layout(constant_id = 6) const uint TILE_K = 32;
layout(constant_id = 7) const uint BAND = 8;         // rows of tiles that are walked together
layout(constant_id = 8) const uint SUBGROUPS_M = 2;  // subgroup scope: how the subgroups divide a tile
layout(constant_id = 9) const uint SUBGROUPS_N = 2;
layout(constant_id = 10) const uint MMA_M = 16;      // subgroup scope: the device's matrix shape
layout(constant_id = 11) const uint MMA_N = 16;
layout(constant_id = 12) const uint MMA_K = 16;
layout(constant_id = 13) const uint BUFFERS = 1;     // subgroup scope: 2 saves a barrier a step
layout(constant_id = 14) const uint UNROLL = 1;      // workgroup scope: steps in one turn of the loop
layout(constant_id = 15) const uint X1 = 0;

const uint STEPS = (K + TILE_K - 1) / TILE_K;
const bool WHOLE_M = M % TILE_M == 0, WHOLE_N = N % TILE_N == 0, WHOLE_K = K % TILE_K == 0;

// The first row and column of this workgroup's tile. Going down a band before going across keeps what the
// running workgroups read small enough for the cache.
uvec2 tile_corner() {
    const uint down = (M + TILE_M - 1) / TILE_M, across = (N + TILE_N - 1) / TILE_N;
    const uint place = gl_WorkGroupID.y * across + gl_WorkGroupID.x;
    const uint top = place / (BAND * across) * BAND, within = place % (BAND * across);
    const uint height = down % BAND == 0 ? BAND : min(BAND, down - top);
    return uvec2((top + within % height) * TILE_M, within / height * TILE_N);
}

#if WORKGROUP_SCOPE
#include "matmul_f16_workgroup.glsl"
#else
#include "matmul_f16_subgroup.glsl"
#endif
