#version 450
// A workgroup makes the inclusive prefix sums of one row, a block at a time.

const uint THREADS = 128;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Shape { uint N; };

shared float block[THREADS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint first = gl_WorkGroupID.x * N;
    float carry = 0.0;
    for (uint start = 0; start < N; start += THREADS) {
        const uint at = start + lane;
        float value = 0.0;
        if (at < N) value = x[first + at];
        block[lane] = value;
        barrier();
        for (uint reach = 1; reach < THREADS; reach *= 2) {
            float before = 0.0;
            if (lane >= reach) before = block[lane - reach];
            barrier();
            block[lane] += before;
            barrier();
        }
        if (at < N) y[first + at] = carry + block[lane];
        carry += block[THREADS - 1];
        barrier();
    }
}
