#version 450
// This convolution is for filters of a few taps, where launching and storing take the time. A thread makes RUN pixels,
// a workgroup apart so that loads and stores coalesce, for DEPTH output channels. It has no barrier.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "conv2d_shape.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint RUN = 4;      // a thread's pixels
layout(constant_id = 2) const uint DEPTH = 4;    // a thread's output channels

const uint THREADS = gl_WorkGroupSize.x;

void main() {
    const uint image = gl_WorkGroupID.y, first_k = gl_WorkGroupID.z * DEPTH;
    const uint first_pixel = gl_WorkGroupID.x * THREADS * RUN + gl_LocalInvocationID.x;

    uvec2 corners[RUN];  // left of or above the image, these wrap round to huge values
    float sums[RUN][DEPTH];
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        const uint pixel = min(first_pixel + i * THREADS, AREA - 1);
        corners[i] = uvec2(pixel % OW, pixel / OW) * STRIDE - PADDING;
        [[unroll]] for (uint d = 0; d < DEPTH; d++) {
            sums[i][d] = 0.0;
        }
    }

    [[unroll]] for (uint crs = 0; crs < CIN * TAPS; crs++) {
        const uvec2 tap = uvec2(crs % KW, crs % TAPS / KW) * DILATION;
        float values[RUN];
        [[unroll]] for (uint i = 0; i < RUN; i++) {
            const uint corner = (image * CIN * H + corners[i].y) * W + corners[i].x;
            values[i] = 0.0;
            if (PADDING == 0 || (corners[i].y + tap.y < H && corners[i].x + tap.x < W)) {
                values[i] = inputs[corner + ((crs / TAPS * H + tap.y) * W + tap.x)];
            }
        }
        [[unroll]] for (uint d = 0; d < DEPTH; d++) {
            const uint k = COUT % DEPTH == 0 ? first_k + d : min(first_k + d, COUT - 1);
            const float weight = weights[k * CIN * TAPS + crs];
            [[unroll]] for (uint i = 0; i < RUN; i++) {
                sums[i][d] = fma(weight, values[i], sums[i][d]);
            }
        }
    }

    [[unroll]] for (uint i = 0; i < RUN; i++) {
        const uint pixel = first_pixel + i * THREADS;
        [[unroll]] for (uint d = 0; d < DEPTH; d++) {
            if (pixel < AREA && (COUT % DEPTH == 0 || first_k + d < COUT)) {
                outputs[(image * COUT + first_k + d) * AREA + pixel] = sums[i][d];
            }
        }
    }
}
