#version 450
// A workgroup normalises one row to a mean of 0 and a variance of 1, then scales and shifts it.

const uint THREADS = 64;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Gain { float gain[]; };
layout(binding = 2) readonly buffer Bias { float bias[]; };
layout(binding = 3) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Shape { uint N; };

shared float partial[THREADS];

float workgroup_sum(float mine) {
    const uint me = gl_LocalInvocationID.x;
    partial[me] = mine;
    barrier();
    for (uint span = THREADS / 2; span > 0; span /= 2) {
        if (me < span) partial[me] += partial[me + span];
        barrier();
    }
    const float total = partial[0];
    barrier();
    return total;
}

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint first = gl_WorkGroupID.x * N;
    float sum = 0.0;
    for (uint i = lane; i < N; i += THREADS) {
        sum += x[first + i];
    }
    const float mean = workgroup_sum(sum) / float(N);
    float squares = 0.0;
    for (uint j = lane; j < N; j += THREADS) {
        const float apart = x[first + j] - mean;
        squares += apart * apart;
    }
    const float scale = inversesqrt(workgroup_sum(squares) / float(N) + 1e-5);
    for (uint k = lane; k < N; k += THREADS) {
        const float normal = (x[first + k] - mean) * scale;
        y[first + k] = normal * gain[k] + bias[k];
    }
}
