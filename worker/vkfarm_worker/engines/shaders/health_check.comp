#version 450
// The kernel of a device's health check. A device that gets this wrong is taken out of service.
// After an edit: glslc -O --target-env=vulkan1.1 health_check.comp -o health_check.spv

layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };

void main() {
    y[gl_GlobalInvocationID.x] = 2.0 * x[gl_GlobalInvocationID.x];
}
