#version 450
// A workgroup finds a row's K largest values by ranking each. Of equal values, the earlier comes first.

const uint THREADS = 64, LONGEST = 256;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Values { float values[]; };
layout(binding = 2) writeonly buffer Places { uint places[]; };
layout(push_constant) uniform Shape { uint N, K; };

shared float staged[LONGEST];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    const uint row = gl_WorkGroupID.x;
    for (uint i = lane; i < N; i += THREADS) {
        const float loaded = x[row * N + i];
        staged[i] = loaded;
    }
    barrier();
    for (uint mine = lane; mine < N; mine += THREADS) {
        const float value = staged[mine];
        uint rank = 0;
        for (uint other = 0; other < N; other++) {
            const float rival = staged[other];
            if (rival > value) rank += 1;
            if (rival == value && other < mine) rank += 1;
        }
        if (rank < K) {
            values[row * K + rank] = value;
            places[row * K + rank] = mine;
        }
    }
}
