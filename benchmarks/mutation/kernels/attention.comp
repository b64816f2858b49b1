#version 450
// Causal attention with a padding mask. A workgroup makes one query's output, and a query always sees itself.

const uint THREADS = 64, LONGEST = 128;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer Q { float q[]; };
layout(binding = 1) readonly buffer K { float k[]; };
layout(binding = 2) readonly buffer V { float v[]; };
layout(binding = 3) readonly buffer Keep { uint keep[]; };
layout(binding = 4) writeonly buffer O { float o[]; };
layout(push_constant) uniform Shape { uint T, D; };

shared float scores[LONGEST];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint row = gl_WorkGroupID.x;
    const float scale = inversesqrt(float(D));
    for (uint key = lane; key < T; key += THREADS) {
        float sum = 0.0;
        for (uint d = 0; d < D; d++) {
            sum += q[row * D + d] * k[key * D + d];
        }
        float score = sum * scale;
        if (key > row) score = -1e9;
        if (keep[key] == 0 && key != row) score = -1e9;
        scores[key] = score;
    }
    barrier();
    if (lane >= D) return;
    float top = -1e30;
    for (uint i = 0; i < T; i++) {
        top = max(top, scores[i]);
    }
    float total = 0.0;
    float mixed = 0.0;
    for (uint j = 0; j < T; j++) {
        const float weight = exp(scores[j] - top);
        total += weight;
        mixed += weight * v[j * D + lane];
    }
    o[row * D + lane] = mixed / total;
}
