#version 450
// A matrix times a vector, both stored in f32, with products and short sums in f16.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Shape { uint M, K; };

void main() {
    const uint row = gl_GlobalInvocationID.x;
    if (row >= M) return;
    float sum = 0.0;
    for (uint start = 0; start < K; start += 4) {
        float16_t part = 0.0hf;
        for (uint i = 0; i < 4; i++) {
            const uint k = start + i;
            if (k < K) part += float16_t(a[row * K + k]) * float16_t(x[k]);
        }
        sum += float(part);
    }
    y[row] = sum;
}
