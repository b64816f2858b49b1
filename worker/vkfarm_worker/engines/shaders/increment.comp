#version 450
// Adds one to a count, slowly and with a single invocation. Dispatches that overlap lose increments.
// After an edit: glslc -O --target-env=vulkan1.1 increment.comp -o increment.spv

layout(local_size_x = 1) in;
layout(binding = 0) buffer State { uint count; uint noise; };
layout(push_constant) uniform Work { uint turns; };

void main() {
    uint seen = count;
    uint state = seen | 1u;
    for (uint turn = 0; turn < turns; turn++) {
        state = (state ^ state >> 7) * 0x9E3779B1u;
    }
    noise = state;
    // Each turn maps only zero to zero, so this adds one; but the store has to wait for the loop.
    count = seen + min(state, 1u);
}
