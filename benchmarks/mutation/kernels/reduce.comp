#version 450
// A workgroup sums one block of a vector. The last block is short.

const uint THREADS = 128, BLOCK = 1024;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Sums { float sums[]; };
layout(push_constant) uniform Shape { uint N; };

shared float partial[THREADS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint first = gl_WorkGroupID.x * BLOCK;
    float sum = 0.0;
    for (uint turn = 0; turn < BLOCK / THREADS; turn++) {
        const uint at = first + turn * THREADS + lane;
        if (at < N) sum += x[at];
    }
    partial[lane] = sum;
    barrier();
    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (lane < span) partial[lane] += partial[lane + span];
        barrier();
    }
    if (lane == 0) sums[gl_WorkGroupID.x] = partial[0];
}
