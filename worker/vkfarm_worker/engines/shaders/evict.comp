#version 450
// Reads a large buffer, which pushes everything else out of the caches and leaves no dirty lines.
// After an edit: glslc -O --target-env=vulkan1.1 evict.comp -o evict.spv

layout(local_size_x = 128) in;
layout(binding = 0) buffer Ballast { uvec4 words[]; };
layout(push_constant) uniform Mode { uint fill; };

const uint EACH = 16;

void main() {
    uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * EACH + gl_LocalInvocationID.x;
    uvec4 seen = uvec4(0);
    for (uint step = 0; step < EACH; step++) {
        uint index = first + step * gl_WorkGroupSize.x;
        if (fill != 0) {
            // Noise, since a device may hold uniform data compressed. Every word is odd.
            uvec4 noise = (index * 4 + uvec4(0, 1, 2, 3)) * 0x9E3779B1u;
            words[index] = (noise ^ noise >> 15) * 0x85EBCA6Bu | 1u;
        } else {
            seen |= words[index];
        }
    }
    // Never true, but the compiler cannot know that, so it keeps the loads.
    if ((seen.x | seen.y | seen.z | seen.w) == 2) {
        words[first] = seen;
    }
}
