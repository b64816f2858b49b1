#version 450
// Attention scores under a causal mask of -1e9.

layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer Q { float q[]; };
layout(binding = 1) readonly buffer K { float k[]; };
layout(binding = 2) writeonly buffer S { float s[]; };
layout(push_constant) uniform Shape { uint T, D; };

void main() {
    const uint row = gl_GlobalInvocationID.y;
    const uint column = gl_GlobalInvocationID.x;
    if (row >= T) return;
    if (column >= T) return;
    float sum = 0.0;
    for (uint d = 0; d < D; d++) {
        sum += q[row * D + d] * k[column * D + d];
    }
    const float scale = inversesqrt(float(D));
    float score = sum * scale;
    if (column > row) score = -1e9;
    s[row * T + column] = score;
}
