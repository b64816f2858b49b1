#version 450
// The sum and the largest magnitude of the values under each label. A negative label is padding.

layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Values { int values[]; };
layout(binding = 1) readonly buffer Labels { int labels[]; };
layout(binding = 2) buffer Sums { int sums[]; };
layout(binding = 3) buffer Peaks { int peaks[]; };
layout(push_constant) uniform Shape { uint N; };

void main() {
    const uint at = gl_GlobalInvocationID.x;
    if (at >= N) return;
    const int label = labels[at];
    if (label < 0) return;
    const int value = values[at];
    atomicAdd(sums[label], value);
    atomicMax(peaks[label], abs(value));
}
