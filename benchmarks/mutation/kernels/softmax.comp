#version 450
// A workgroup takes the softmax of one row.

const uint THREADS = 64;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Shape { uint N; };

shared float partial[THREADS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint first = gl_WorkGroupID.x * N;
    float top = -1e30;
    for (uint i = lane; i < N; i += THREADS) {
        top = max(top, x[first + i]);
    }
    partial[lane] = top;
    barrier();
    for (uint reach = THREADS / 2; reach > 0; reach /= 2) {
        if (lane < reach) partial[lane] = max(partial[lane], partial[lane + reach]);
        barrier();
    }
    top = partial[0];
    barrier();
    float sum = 0.0;
    for (uint j = lane; j < N; j += THREADS) {
        sum += exp(x[first + j] - top);
    }
    partial[lane] = sum;
    barrier();
    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (lane < span) partial[lane] += partial[lane + span];
        barrier();
    }
    const float total = partial[0];
    for (uint k = lane; k < N; k += THREADS) {
        const float weight = exp(x[first + k] - top);
        y[first + k] = weight / total;
    }
}
