#version 450
// A histogram of bytes, four to a word, counted in shared memory and then added to the whole.

const uint THREADS = 128, BINS = 256, EACH = 4;
layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer Pixels { uint pixels[]; };
layout(binding = 1) buffer Counts { uint counts[]; };
layout(push_constant) uniform Shape { uint N; };

shared uint local_counts[BINS];

void main() {
    const uint lane = gl_LocalInvocationID.x;
    for (uint i = lane; i < BINS; i += THREADS) {
        local_counts[i] = 0;
    }
    barrier();
    for (uint turn = 0; turn < EACH; turn++) {
        const uint at = (gl_WorkGroupID.x * EACH + turn) * THREADS + lane;
        if (at >= N) break;
        const uint word = pixels[at];
        for (uint part = 0; part < 4; part++) {
            const uint bin = (word >> (8 * part)) & 0xFF;
            atomicAdd(local_counts[bin], 1);
        }
    }
    barrier();
    for (uint j = lane; j < BINS; j += THREADS) {
        atomicAdd(counts[j], local_counts[j]);
    }
}
