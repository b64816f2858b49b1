#version 450
// A toy tone curve for pixels of four channels. Each output is the product of two power series: one of the pixel's
// exposure, and one of the channel's own value.
//
// QUAD  0: each channel sums both series, in workgroups of 64.
//       1: a pixel's channels form a workgroup and share the first series. That is less work, but on a device whose
//          subgroups are wider than four, the other lanes stand idle.

#extension GL_KHR_shader_subgroup_arithmetic : require

layout(local_size_x = QUAD == 1 ? 4 : 64) in;
layout(binding = 0) readonly buffer Exposures { float exposures[]; };
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };

const uint EXPOSURE_TERMS = 256;
const uint CHANNEL_TERMS = 384;

float series(float ratio, uint terms) {
    float sum = 0.0;
    for (uint term = 0; term < terms; term++) {
        sum = sum * ratio + 1.0;
    }
    return sum;
}

void main() {
    const uint at = gl_GlobalInvocationID.x;
    const float ratio = exposures[at / 4] / 2.0;
#if QUAD
    const float squared = ratio * ratio;
    const float first = ((at & 1) == 0 ? 1.0 : ratio) * ((at & 2) == 0 ? 1.0 : squared);
    const float gain = subgroupAdd(first * series(squared * squared, EXPOSURE_TERMS / 4));
#else
    const float gain = series(ratio, EXPOSURE_TERMS);
#endif
    outputs[at] = gain * series(inputs[at] / 2.0, CHANNEL_TERMS);
}
