#version 450
// The transforms around Winograd's 3x3 convolution. A patch of SIDE x SIDE inputs gives BLOCK x BLOCK outputs for
// SIDE * SIDE multiplications, which are a batch of matrix products over the channels.
//
// FORWARD  1 transforms the input and the weights; 0 turns the products into the output

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "conv2d_shape.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint BLOCK = 4;  // 2 or 4

const uint SIDE = BLOCK + 2;
const uint ACROSS = (OW + BLOCK - 1) / BLOCK, DOWN = (OH + BLOCK - 1) / BLOCK;
const uint PATCHES = (IMAGES * DOWN * ACROSS + 3) / 4 * 4;

layout(binding = 3) writeonly buffer Filters { float filters[]; };   // [SIDE * SIDE][COUT][CIN]
layout(binding = 4) writeonly buffer Patches { float patches[]; };   // [SIDE * SIDE][CIN][PATCHES]
layout(binding = 5) readonly buffer Products { float products[]; };  // [SIDE * SIDE][COUT][PATCHES]

// Blocks of 4 interpolate at 0, +-P, +-Q and infinity. These points round four times less than the usual 1 and 2.
const float P = 0.6875, Q = 1.5, PP = P * P, QQ = Q * Q;

#define Line float[6]

Line transform_filter(Line g) {
    if (BLOCK == 2) return Line(-g[0], 0.5 * (g[0] + g[2] + g[1]), 0.5 * (g[0] + g[2] - g[1]), g[2], 0.0, 0.0);
    const float p = g[0] + PP * g[2], p_scale = 0.5 / (PP * (PP - QQ));
    const float q = g[0] + QQ * g[2], q_scale = 0.5 / (QQ * (QQ - PP));
    return Line(
        g[0] * (1.0 / (PP * QQ)),
        (p + P * g[1]) * p_scale, (p - P * g[1]) * p_scale, (q + Q * g[1]) * q_scale, (q - Q * g[1]) * q_scale, g[2]);
}

Line transform_patch(Line d) {
    if (BLOCK == 2) return Line(d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1], 0.0, 0.0);
    const float p_even = d[4] - QQ * d[2], p_odd = d[3] - QQ * d[1], q_even = d[4] - PP * d[2], q_odd = d[3] - PP * d[1];
    return Line(
        PP * QQ * d[0] - (PP + QQ) * d[2] + d[4],
        p_even + P * p_odd, p_even - P * p_odd, q_even + Q * q_odd, q_even - Q * q_odd,
        PP * QQ * d[1] - (PP + QQ) * d[3] + d[5]);
}

Line transform_product(Line m) {
    const float p_even = m[1] + m[2], p_odd = m[1] - m[2], q_even = m[3] + m[4], q_odd = m[3] - m[4];
    if (BLOCK == 2) return Line(m[0] + p_even, p_odd + m[3], 0.0, 0.0, 0.0, 0.0);
    return Line(
        m[0] + p_even + q_even, P * p_odd + Q * q_odd, PP * p_even + QQ * q_even,
        P * PP * p_odd + Q * QQ * q_odd + m[5], 0.0, 0.0);
}

Line square[6];

Line column(uint x) { return Line(square[0][x], square[1][x], square[2][x], square[3][x], square[4][x], square[5][x]); }

// The image, and the row and column of a block's first output.
uvec3 corner_of(uint index) { return uvec3(index / (DOWN * ACROSS), index / ACROSS % DOWN * BLOCK, index % ACROSS * BLOCK); }

void make_filter(uint item) {
    [[unroll]] for (uint y = 0; y < 3; y++) {
        const uint at = 9 * item + 3 * y;
        square[y] = transform_filter(Line(weights[at], weights[at + 1], weights[at + 2], 0.0, 0.0, 0.0));
    }
    [[unroll]] for (uint x = 0; x < SIDE; x++) {
        const Line line = transform_filter(column(x));
        [[unroll]] for (uint y = 0; y < SIDE; y++) {
            filters[(y * SIDE + x) * (COUT * CIN) + item] = line[y];
        }
    }
}

void make_patch(uint item) {
    const bool in_quads = BLOCK == 4 && PADDING == 1 && W % 4 == 0;
    const uvec3 corner = corner_of(min(item % PATCHES, IMAGES * DOWN * ACROSS - 1));
    [[unroll]] for (uint y = 0; y < SIDE; y++) {
        const uint row = corner.y + y - PADDING;  // Above or left of the image these wrap round to huge values.
        const uint at = ((corner.x * CIN + item / PATCHES) * H + row) * W + corner.z;
        vec4 middle = vec4(0.0);
        if (in_quads && row < H) middle = input_quads[at / 4];
        Line line = Line(0.0, middle.x, middle.y, middle.z, middle.w, 0.0);
        [[unroll]] for (uint x = 0; x < SIDE; x++) {
            if (!(in_quads && x % 5 > 0) && row < H && corner.z + x - PADDING < W) line[x] = inputs[at + x - PADDING];
        }
        square[y] = line;
    }
    [[unroll]] for (uint y = 0; y < SIDE; y++) {
        square[y] = transform_patch(square[y]);
    }
    [[unroll]] for (uint x = 0; x < SIDE; x++) {
        const Line line = transform_patch(column(x));
        [[unroll]] for (uint y = 0; y < SIDE; y++) {
            patches[(y * SIDE + x) * (CIN * PATCHES) + item] = line[y];
        }
    }
}

void make_block(uint item) {
    const uvec3 corner = corner_of(item % PATCHES);
    if (corner.x >= IMAGES) return;
    [[unroll]] for (uint x = 0; x < SIDE; x++) {
        Line line = Line(0.0, 0.0, 0.0, 0.0, 0.0, 0.0);
        [[unroll]] for (uint y = 0; y < SIDE; y++) {
            line[y] = products[(y * SIDE + x) * (COUT * PATCHES) + item];
        }
        square[x] = transform_product(line);
    }
    [[unroll]] for (uint y = 0; y < BLOCK; y++) {
        if (OH % BLOCK != 0 && corner.y + y >= OH) continue;
        const Line line = transform_product(column(y));
        const uint at = ((corner.x * COUT + item / PATCHES) * OH + corner.y + y) * OW + corner.z;
        if (BLOCK == 4 && OW % 4 == 0) {
            output_quads[at / 4] = vec4(line[0], line[1], line[2], line[3]);
            continue;
        }
        [[unroll]] for (uint x = 0; x < BLOCK; x++) {
            if (OW % BLOCK == 0 || corner.z + x < OW) outputs[at + x] = line[x];
        }
    }
}

void main() {
    const uint item = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    [[unroll]] for (uint y = 0; y < 6; y++) {
        square[y] = Line(0.0, 0.0, 0.0, 0.0, 0.0, 0.0);
    }
#if FORWARD
    const uint FILTERS = (COUT * CIN + 31) / 32 * 32;
    if (item < COUT * CIN) make_filter(item);
    else if (item >= FILTERS && item - FILTERS < CIN * PATCHES) make_patch(item - FILTERS);
#else
    if (item < COUT * PATCHES) make_block(item);
#endif
}
