#version 450
// An invocation quantises a block of 32 floats to bytes with one scale.

#extension GL_EXT_shader_8bit_storage : require

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Q { int8_t q[]; };
layout(binding = 2) writeonly buffer Scales { float scales[]; };
layout(push_constant) uniform Shape { uint BLOCKS; };

void main() {
    const uint block = gl_GlobalInvocationID.x;
    if (block >= BLOCKS) return;
    float largest = 0.0;
    for (uint i = 0; i < 32; i++) {
        largest = max(largest, abs(x[32 * block + i]));
    }
    const float scale = max(largest, 1e-20) / 127.0;
    scales[block] = scale;
    for (uint j = 0; j < 32; j++) {
        const float steps = x[32 * block + j] / scale;
        q[32 * block + j] = int8_t(int(floor(steps + 0.5)));
    }
}
