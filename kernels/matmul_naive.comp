#version 450
// A matrix product with one output to an invocation and no shared memory.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

layout(local_size_x = 8, local_size_y = 8) in;
layout(push_constant) uniform Shape { uint M, N, K; };

const bool WHOLE_M = false, WHOLE_N = false, WHOLE_K = true;
#include "matmul_operands.glsl"

void main() {
    const uint n = gl_GlobalInvocationID.x, m = gl_GlobalInvocationID.y, batch = gl_GlobalInvocationID.z;
    float sum = 0.0;
    for (uint k = 0; k < K; k++) {
        sum = fma(load_a(batch, m, k), load_b(batch, k, n), sum);
    }
    store_c(batch, m, n, sum);
}
