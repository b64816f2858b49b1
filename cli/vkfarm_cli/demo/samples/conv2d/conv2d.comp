#version 450
// Convolution as an implicit matrix product (the study of llama.cpp#15056).
//
// Rows are the output channels (K), the inner dimension is the filter's taps (CRS = Cin * KH * KW), and columns are
// the output pixels (NPQ = N * OH * OW). A workgroup owns one output tile and walks CRS.
//
// LOAD    what a load does near an edge: CLAMP, BRANCH or SWAPPED
// HOIST   1 takes the index arithmetic that the rows of a tile share out of the row loops
// UNROLL  1 unrolls the loop over a tile's taps

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "conv2d_problem.glsl"

#define CLAMP 0    // clamp the index, always load, then select zero
#define BRANCH 1   // load only if in range
#define SWAPPED 2  // the same, with the arms of the `if` exchanged

#if LOAD == CLAMP
#define GUARDED_LOAD(result, array, index, count, inside) \
    result = float(array[min(index, count - 1)]);         \
    result = inside ? result : 0.0
#elif LOAD == BRANCH
#define GUARDED_LOAD(result, array, index, count, inside) \
    if (inside) result = float(array[index]); else result = 0.0
#else
#define GUARDED_LOAD(result, array, index, count, inside) \
    if (!inside) result = 0.0; else result = float(array[index])
#endif

#if UNROLL
#define UNROLL_TAPS [[unroll]]
#else
#define UNROLL_TAPS [[dont_unroll]]
#endif

const uint THREADS = 256;
layout(local_size_x = THREADS) in;

layout(constant_id = 0) const uint TILE_K = 128;
layout(constant_id = 1) const uint TILE_CRS = 16;   // divides THREADS
layout(constant_id = 2) const uint TILE_NPQ = 128;  // divides THREADS
layout(constant_id = 3) const uint THREAD_K = 8;    // rows of the output tile that one thread owns, a multiple of 4
layout(constant_id = 4) const uint SHARED_PAD = 4;  // words after each shared row, against bank conflicts

const uint THREAD_NPQ = TILE_K * TILE_NPQ / THREADS / THREAD_K;
const uint THREADS_ACROSS = TILE_NPQ / THREAD_NPQ;
const uint WEIGHT_PITCH = TILE_CRS + SHARED_PAD;
const uint INPUT_PITCH = TILE_NPQ + SHARED_PAD;

shared float weight_tile[TILE_K * WEIGHT_PITCH];
shared float input_tile[TILE_CRS * INPUT_PITCH];

void load_weights(uint first_k, uint first_crs) {
    const uint column = gl_LocalInvocationID.x % TILE_CRS;
    const uint crs = first_crs + column;
#if HOIST
    const uint offset = weight_offset(crs);
#endif
    [[unroll]] for (uint rows = 0; rows < TILE_K; rows += THREADS / TILE_CRS) {
        const uint row = rows + gl_LocalInvocationID.x / TILE_CRS;
#if !HOIST
        const uint offset = weight_offset(crs);
#endif
        const uint k = first_k + row;
        const uint index = k * p.weight_filter_pitch + offset;
        const bool inside = k < p.k && crs < p.crs;
        float value;
        GUARDED_LOAD(value, weights, index, p.weight_count, inside);
        weight_tile[row * WEIGHT_PITCH + column] = value;
    }
}

void load_inputs(uint first_crs, uint first_npq) {
    const uint column = gl_LocalInvocationID.x % TILE_NPQ;
    const uint npq = first_npq + column;
#if HOIST
    const Pixel pixel = pixel_at(npq);
#endif
    [[unroll]] for (uint rows = 0; rows < TILE_CRS; rows += THREADS / TILE_NPQ) {
        const uint row = rows + gl_LocalInvocationID.x / TILE_NPQ;
#if !HOIST
        const Pixel pixel = pixel_at(npq);
#endif
        const uint crs = first_crs + row;
        const Tap tap = tap_at(crs);
        // Above or left of the image these wrap round to huge values, so one comparison serves both sides.
        const uint y = pixel.y * p.stride + tap.y * p.dilation - p.padding;
        const uint x = pixel.x * p.stride + tap.x * p.dilation - p.padding;
        const bool in_image = y < p.height && x < p.width;
        const bool inside = in_image && crs < p.crs && npq < p.npq;
        const uint index = input_index(pixel.image, tap.channel, y, x);
        float value;
        GUARDED_LOAD(value, inputs, index, p.input_count, inside);
        input_tile[row * INPUT_PITCH + column] = value;
    }
}

vec4 four_weights(uint row, uint tap) {
    const uint at = row * WEIGHT_PITCH + tap;
    return vec4(weight_tile[at], weight_tile[at + WEIGHT_PITCH], weight_tile[at + 2 * WEIGHT_PITCH],
                weight_tile[at + 3 * WEIGHT_PITCH]);
}

void main() {
    const uint first_npq = gl_WorkGroupID.x * TILE_NPQ;
    const uint first_k = gl_WorkGroupID.y * TILE_K;
    const uint my_row = gl_LocalInvocationID.x / THREADS_ACROSS * THREAD_K;
    const uint my_column = gl_LocalInvocationID.x % THREADS_ACROSS;

    // Four rows to a vector: NVIDIA's compiler takes far longer over as many scalars.
    vec4 sums[THREAD_K / 4][THREAD_NPQ];
    [[unroll]] for (uint i = 0; i < THREAD_K / 4; i++) {
        [[unroll]] for (uint j = 0; j < THREAD_NPQ; j++) {
            sums[i][j] = vec4(0.0);
        }
    }

    for (uint first_crs = 0; first_crs < p.crs; first_crs += TILE_CRS) {
        load_weights(first_k, first_crs);
        load_inputs(first_crs, first_npq);
        barrier();
        UNROLL_TAPS for (uint t = 0; t < TILE_CRS; t++) {
            float pixels[THREAD_NPQ];
            [[unroll]] for (uint j = 0; j < THREAD_NPQ; j++) {
                pixels[j] = input_tile[t * INPUT_PITCH + my_column + j * THREADS_ACROSS];
            }
            [[unroll]] for (uint i = 0; i < THREAD_K / 4; i++) {
                const vec4 weight = four_weights(my_row + 4 * i, t);
                [[unroll]] for (uint j = 0; j < THREAD_NPQ; j++) {
                    sums[i][j] = fma(weight, vec4(pixels[j]), sums[i][j]);
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint j = 0; j < THREAD_NPQ; j++) {
        const uint npq = first_npq + my_column + j * THREADS_ACROSS;
        const Pixel pixel = pixel_at(npq);
        [[unroll]] for (uint i = 0; i < THREAD_K; i++) {
            const uint k = first_k + my_row + i;
            if (k < p.k && npq < p.npq) {
                outputs[output_index(pixel, k)] = sums[i / 4][j][i % 4];
            }
        }
    }
}
