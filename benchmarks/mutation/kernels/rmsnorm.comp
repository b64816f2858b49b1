#version 450
// A workgroup normalises one row of f16, summing in f32.

#extension GL_EXT_shader_16bit_storage : require

const uint THREADS = 64;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float16_t x[]; };
layout(binding = 1) readonly buffer W { float16_t w[]; };
layout(binding = 2) writeonly buffer Y { float16_t y[]; };
layout(push_constant) uniform Shape { uint N; };

shared float partial[THREADS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint first = gl_WorkGroupID.x * N;
    float squares = 0.0;
    for (uint i = lane; i < N; i += THREADS) {
        const float value = float(x[first + i]);
        squares += value * value;
    }
    partial[lane] = squares;
    barrier();
    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (lane < span) partial[lane] += partial[lane + span];
        barrier();
    }
    const float scale = inversesqrt(partial[0] / float(N) + 1e-5);
    for (uint j = lane; j < N; j += THREADS) {
        const float normal = float(x[first + j]) * scale;
        y[first + j] = float16_t(normal * float(w[j]));
    }
}
