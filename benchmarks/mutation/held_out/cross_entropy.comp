#version 450
// An invocation gives one row's cross-entropy loss, with smoothed labels.

layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Logits { float logits[]; };
layout(binding = 1) readonly buffer Labels { uint labels[]; };
layout(binding = 2) writeonly buffer Losses { float losses[]; };
layout(push_constant) uniform Shape { uint R, N; };

void main() {
    const uint row = gl_GlobalInvocationID.x;
    if (row >= R) return;
    float top = -1e30;
    float sum = 0.0;
    for (uint i = 0; i < N; i++) {
        const float logit = logits[row * N + i];
        top = max(top, logit);
        sum += logit;
    }
    float total = 0.0;
    for (uint j = 0; j < N; j++) {
        total += exp(logits[row * N + j] - top);
    }
    const float chosen = logits[row * N + labels[row]];
    const float target = 0.9 * chosen + 0.1 * sum / float(N);
    losses[row] = log(total) + top - target;
}
