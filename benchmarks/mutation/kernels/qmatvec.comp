#version 450
// A 4-bit matrix times a vector. A word holds eight weights, and four words share an f16 scale.

#extension GL_EXT_shader_16bit_storage : require

const uint THREADS = 64;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer Packed { uint words[]; };
layout(binding = 1) readonly buffer Scales { float16_t scales[]; };
layout(binding = 2) readonly buffer X { float x[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Shape { uint WORDS; };

shared float partial[THREADS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint row = gl_WorkGroupID.x;
    float sum = 0.0;
    for (uint at = lane; at < WORDS; at += THREADS) {
        const uint word = words[row * WORDS + at];
        const float scale = float(scales[(row * WORDS + at) / 4]);
        float part = 0.0;
        for (uint i = 0; i < 8; i++) {
            const float weight = float((word >> (4 * i)) & 0xF) - 8.0;
            part += weight * x[8 * at + i];
        }
        sum += part * scale;
    }
    partial[lane] = sum;
    barrier();
    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (lane < span) partial[lane] += partial[lane + span];
        barrier();
    }
    if (lane == 0) y[row] = partial[0];
}
