#version 450
// The implicit matrix product of conv2d.comp on cooperative matrices. The weights are f16, the inputs are rounded
// to f16 as they are gathered, and the sums are f32.

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#include "conv2d_problem.glsl"

layout(local_size_x_id = 0) in;                // SUBGROUPS full subgroups
layout(constant_id = 1) const uint MMA_M = 16;  // the device's matrix shape
layout(constant_id = 2) const uint MMA_N = 16;
layout(constant_id = 3) const uint MMA_K = 16;
layout(constant_id = 4) const uint TILE_K = 64;  // output channels in a tile

#define Left coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>

// Each subgroup owns a strip of MMA_N pixels through all the tile's output channels.
const uint THREADS = gl_WorkGroupSize.x, SUBGROUPS = 4;
const uint TILE_CRS = 32, TILE_NPQ = SUBGROUPS * MMA_N;
const uint WEIGHT_PITCH = TILE_CRS + 8, INPUT_PITCH = TILE_NPQ + 8;

shared float16_t weight_tile[TILE_K * WEIGHT_PITCH];
shared float16_t input_tile[TILE_CRS * INPUT_PITCH];
shared float output_rows[MMA_M * TILE_NPQ];

void load_tiles(uint first_k, uint first_crs, uint npq, Pixel pixel) {
    for (uint item = gl_LocalInvocationID.x; item < TILE_K * TILE_CRS; item += THREADS) {
        const uint row = item / TILE_CRS, column = item % TILE_CRS;
        const uint k = first_k + row, crs = first_crs + column;
        float16_t value = float16_t(0.0);
        if (k < p.k && crs < p.crs) value = weights[k * p.weight_filter_pitch + weight_offset(crs)];
        weight_tile[row * WEIGHT_PITCH + column] = value;
    }
    for (uint row = gl_LocalInvocationID.x / TILE_NPQ; row < TILE_CRS; row += THREADS / TILE_NPQ) {
        const uint crs = first_crs + row;
        const Tap tap = tap_at(crs);
        const uint y = pixel.y * p.stride + tap.y * p.dilation - p.padding;
        const uint x = pixel.x * p.stride + tap.x * p.dilation - p.padding;
        float value = 0.0;
        if (y < p.height && x < p.width && crs < p.crs && npq < p.npq) {
            value = inputs[input_index(pixel.image, tap.channel, y, x)];
        }
        input_tile[row * INPUT_PITCH + gl_LocalInvocationID.x % TILE_NPQ] = float16_t(value);
    }
}

void main() {
    const uint first_k = gl_WorkGroupID.y * TILE_K;
    const uint column = gl_LocalInvocationID.x % TILE_NPQ, npq = gl_WorkGroupID.x * TILE_NPQ + column;
    const Pixel pixel = pixel_at(npq);
    const uint strip = gl_SubgroupID * MMA_N;

    Sum sums[TILE_K / MMA_M];
    [[unroll]] for (uint i = 0; i < TILE_K / MMA_M; i++) {
        sums[i] = Sum(0.0);
    }

    for (uint first_crs = 0; first_crs < p.crs; first_crs += TILE_CRS) {
        load_tiles(first_k, first_crs, npq, pixel);
        barrier();
        for (uint t = 0; t < TILE_CRS; t += MMA_K) {
            Right right;
            coopMatLoad(right, input_tile, t * INPUT_PITCH + strip, INPUT_PITCH, gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (uint i = 0; i < TILE_K / MMA_M; i++) {
                Left left;
                const uint corner = i * MMA_M * WEIGHT_PITCH + t;
                coopMatLoad(left, weight_tile, corner, WEIGHT_PITCH, gl_CooperativeMatrixLayoutRowMajor);
                sums[i] = coopMatMulAdd(left, right, sums[i]);
            }
        }
        barrier();
    }

    // A row of the product crosses images, so it cannot be stored as a matrix.
    [[unroll]] for (uint i = 0; i < TILE_K / MMA_M; i++) {
        coopMatStore(sums[i], output_rows, strip, TILE_NPQ, gl_CooperativeMatrixLayoutRowMajor);
        barrier();
        for (uint row = gl_LocalInvocationID.x / TILE_NPQ; row < MMA_M; row += THREADS / TILE_NPQ) {
            const uint k = first_k + i * MMA_M + row;
            if (k < p.k && npq < p.npq) outputs[output_index(pixel, k)] = output_rows[row * TILE_NPQ + column];
        }
        barrier();
    }
}
