#version 450
// A convolution as a tiled product: the weights times a matrix of patches that is gathered as it is needed.
// M is the output channels, N the pixels of all images, and K the taps of all input channels.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require

#include "conv2d_shape.glsl"
#include "matmul_shape.glsl"
#include "matmul_schedule.glsl"

const bool B_TRANSPOSED = false;
const bool ADJACENT = (TAPS - 1) + (STRIDE - 1) + PADDING + AREA % 4 == 0;  // the patches are the input itself

bool in_k(uint k) { return WHOLE_K || k < K; }

vec4 load_a(uint batch, uint m, uint quad_k) {
    vec4 value = vec4(0.0);
    if (K % 4 == 0) {
        if (in_k(4 * quad_k)) value = weight_quads[m * (K / 4) + quad_k];
    } else {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            if (in_k(4 * quad_k + part)) value[part] = weights[m * K + 4 * quad_k + part];
        }
    }
    return value;
}

vec4 gather(uvec4 image, uvec4 pixel, uint k) {
    // Above or left of the image these wrap round to huge values.
    const uvec4 y = pixel / OW * STRIDE - PADDING, x = pixel % OW * STRIDE - PADDING;
    const uvec4 corner = (image * (CIN * H) + y) * W + x;
    const uint down = k % TAPS / KW * DILATION, across = k % KW * DILATION, tap = (k / TAPS * H + down) * W + across;
    vec4 value = vec4(0.0);
    [[unroll]] for (uint part = 0; part < 4; part++) {
        const bool inside = PADDING == 0 || all(lessThan(uvec2(y[part] + down, x[part] + across), uvec2(H, W)));
        if (inside && in_k(k)) value[part] = inputs[corner[part] + tap];
    }
    return value;
}

vec4 load_b_across(uint batch, uint k, uvec4 columns) {
    const uvec4 image = IMAGES == 1 ? uvec4(0) : columns / AREA, pixel = columns - image * AREA;
    vec4 value = vec4(0.0);
    if (!ADJACENT) value = gather(image, pixel, k);
    else if (in_k(k)) value = input_quads[image.x * (CIN * AREA / 4) + pixel.x / 4 + k * (AREA / 4)];
    return value;
}

vec4 load_b_down(uint batch, uint n, uint quad_k) { return vec4(0.0); }

void store_c(uint batch, uint m, uvec4 columns, vec4 value) {
    const uvec4 image = IMAGES == 1 ? uvec4(0) : columns / AREA, first = columns + image * ((COUT - 1) * AREA);
    if (ADJACENT) {
        if (N % TILE_N == 0 || columns.x < N) output_quads[first.x / 4 + m * (AREA / 4)] = value;
    } else {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            if (N % TILE_N == 0 || columns[part] < N) outputs[first[part] + m * AREA] = value[part];
        }
    }
}

#include "matmul_tiled.glsl"
