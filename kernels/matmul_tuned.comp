#version 450
// The tuned f32 matrix product. The shape is constant, so edge tests vanish where the tiles divide it.
//
// SLICED  0 for outputs that fill the device with large tiles; 1 for a small output and a long K

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint M = 128;
layout(constant_id = 2) const uint N = 128;
layout(constant_id = 3) const uint K = 128;
layout(constant_id = 4) const uint TILE_M = 8;    // a workgroup's outputs
layout(constant_id = 5) const uint TILE_N = 8;
layout(constant_id = 6) const uint TILE_K = 8;    // how much of K it takes in a step
layout(constant_id = 7) const uint THREAD_M = 4;  // a thread's outputs
layout(constant_id = 8) const uint THREAD_N = 4;
layout(constant_id = 9) const uint SPLITS = 1;    // sliced: workgroups that share a tile
layout(constant_id = 10) const uint AHEAD = 1;    // sliced: steps whose loads are issued together

const uint THREADS = gl_WorkGroupSize.x;
const uint QUADS_N = THREAD_N / 4;
const bool WHOLE_M = M % TILE_M == 0, WHOLE_N = N % TILE_N == 0, WHOLE_K = K % TILE_K == 0;
#include "matmul_operands.glsl"

// Where SPLITS > 1: each workgroup's part of its tile, and how many of a tile's workgroups have left theirs.
// The counts start at zero, and every dispatch leaves them so.
layout(binding = 3) coherent buffer Parts { vec4 parts[]; };
layout(binding = 4) coherent buffer Arrivals { uint arrivals[]; };

vec4 sums[THREAD_M][QUADS_N];

void clear_sums() {
    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            sums[i][j] = vec4(0.0);
        }
    }
}

#if SLICED
#include "matmul_sliced.glsl"
#else
#include "matmul_tiled.glsl"
#endif
