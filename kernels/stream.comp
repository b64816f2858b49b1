#version 450
// Read every byte once and do almost nothing with it: the ceiling for a kernel that memory bounds.
// A workgroup adds up one block, so that no load can be left out and the result can be checked.

#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint AHEAD = 4;  // 128-bit loads in flight in each lane
layout(constant_id = 2) const uint TURNS = 1;

layout(binding = 0) readonly buffer Data { ivec4 data[]; };
layout(binding = 1) writeonly buffer Sums { int sums[]; };

const uint THREADS = gl_WorkGroupSize.x;

shared int subgroup_sums[THREADS];

void main() {
    const uint first = gl_WorkGroupID.x * (THREADS * AHEAD * TURNS) + gl_LocalInvocationID.x;
    ivec4 sum = ivec4(0);
    [[dont_unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            sum += data[first + (turn * AHEAD + i) * THREADS];
        }
    }
    const int subgroup_sum = subgroupAdd(sum.x + sum.y + sum.z + sum.w);
    if (subgroupElect()) subgroup_sums[gl_SubgroupID] = subgroup_sum;
    barrier();
    if (gl_LocalInvocationID.x == 0) {
        int total = 0;
        for (uint i = 0; i < gl_NumSubgroups; i++) {
            total += subgroup_sums[i];
        }
        sums[gl_WorkGroupID.x] = total;
    }
}
