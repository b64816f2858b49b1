#version 450
// Rotary position embedding of f16 pairs, by a table of angles.

#extension GL_EXT_shader_16bit_storage : require

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float16_t x[]; };
layout(binding = 1) readonly buffer Cosines { float cosines[]; };
layout(binding = 2) readonly buffer Sines { float sines[]; };
layout(binding = 3) writeonly buffer Y { float16_t y[]; };
layout(push_constant) uniform Shape { uint PAIRS, TABLE; };

void main() {
    const uint pair = gl_GlobalInvocationID.x;
    if (pair >= PAIRS) return;
    const float even = float(x[2 * pair]);
    const float odd = float(x[2 * pair + 1]);
    const float cosine = cosines[pair % TABLE];
    const float sine = sines[pair % TABLE];
    const float real = even * cosine - odd * sine;
    const float imaginary = even * sine + odd * cosine;
    y[2 * pair] = float16_t(real);
    y[2 * pair + 1] = float16_t(imaginary);
}
