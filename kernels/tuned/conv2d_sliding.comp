#version 450
// This convolution is for few input or few output channels, where a matrix product's tiles would be mostly empty.
// A thread makes ROWS rows of four pixels for DEPTH output channels. It reads each input row once, straight from
// memory, and slides the filters along it in registers. Where there are too few pixels to fill the device, slices of
// a workgroup's threads share out the input channels, and are added in shared memory.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "conv2d_shape.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROWS = 2;    // a thread's rows
layout(constant_id = 2) const uint DEPTH = 4;   // a thread's output channels
layout(constant_id = 3) const uint SLICES = 1;  // a power of two

const uint THREADS = gl_WorkGroupSize.x, LANES = THREADS / SLICES;
const uint ACROSS = (OW + 3) / 4, DOWN = (OH + ROWS - 1) / ROWS, BLOCKS = IMAGES * DOWN * ACROSS;
const uint LAYERS = (COUT + DEPTH - 1) / DEPTH;
const uint SPAN = 3 * STRIDE + (KW - 1) * DILATION + 1, PATCH_ROWS = (ROWS - 1) * STRIDE + (KH - 1) * DILATION + 1;

// The slices pass on the sums of as many output channels at a time as fit in 16 KiB.
const uint FITTING = THREADS * ROWS < 1024 ? 1024 / (THREADS * ROWS) : 1, AT_ONCE = FITTING < DEPTH ? FITTING : DEPTH;
const uint PASSED = AT_ONCE * ROWS * LANES;

shared vec4 slice_sums[SLICES == 1 ? 1 : SLICES * PASSED];

vec4 sums[DEPTH][ROWS];
float span[SPAN];

struct Block { uint image, y, x; };

Block block_at(uint index) {
    return Block(IMAGES == 1 ? 0 : index / (DOWN * ACROSS), index / ACROSS % DOWN * ROWS, index % ACROSS * 4);
}

// Read a row of the patch, in quads as far as they are aligned. Left of or above the image, places wrap round.
void read_span(Block block, uint channel, uint row) {
    const uint x = block.x * STRIDE, y = block.y * STRIDE + row - PADDING;
    const uint at = ((block.image * CIN + channel) * H + y) * W + x;
    const uint QUADS = W % 4 == 0 && SPAN > PADDING ? (SPAN - PADDING) / 4 : 0;
    [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
        vec4 value = vec4(0.0);
        if (y < H && x + 4 * quad < W) value = input_quads[at / 4 + quad];
        [[unroll]] for (uint part = 0; part < 4; part++) {
            span[min(PADDING + 4 * quad + part, SPAN - 1)] = value[part];
        }
    }
    [[unroll]] for (uint i = 0; i < SPAN; i++) {
        if (i - PADDING < 4 * QUADS) continue;
        span[i] = 0.0;
        if (y < H && x + i - PADDING < W) span[i] = inputs[at + i - PADDING];
    }
}

void accumulate(Block block, uint first_k, uint channel) {
    float filters[DEPTH][TAPS];
    [[unroll]] for (uint d = 0; d < DEPTH; d++) {
        const uint k = COUT % DEPTH == 0 ? first_k + d : min(first_k + d, COUT - 1);
        [[unroll]] for (uint tap = 0; tap < TAPS; tap++) {
            filters[d][tap] = weights[(k * CIN + channel) * TAPS + tap];
        }
    }
    [[unroll]] for (uint row = 0; row < PATCH_ROWS; row++) {
        read_span(block, channel, row);
        [[unroll]] for (uint i = 0; i < ROWS; i++) {
            const uint down = row - i * STRIDE;
            if (down % DILATION != 0 || down / DILATION >= KH) continue;
            [[unroll]] for (uint across = 0; across < KW; across++) {
                const uint at = across * DILATION, tap = min(down / DILATION, KH - 1) * KW + across;
                const vec4 values = vec4(span[at], span[at + STRIDE], span[at + 2 * STRIDE], span[at + 3 * STRIDE]);
                [[unroll]] for (uint d = 0; d < DEPTH; d++) {
                    sums[d][i] = fma(vec4(filters[d][tap]), values, sums[d][i]);
                }
            }
        }
    }
}

void store(Block block, uint k, uint row, vec4 value) {
    if ((COUT % DEPTH != 0 && k >= COUT) || (OH % ROWS != 0 && block.y + row >= OH)) return;
    const uint at = ((block.image * COUT + k) * OH + block.y + row) * OW + block.x;
    if (OW % 4 == 0) {
        output_quads[at / 4] = value;
        return;
    }
    [[unroll]] for (uint part = 0; part < 4; part++) {
        if (block.x + part < OW) outputs[at + part] = value[part];
    }
}

void add_slices(uint first_block, uint first_k, uint first_d) {
    const uint thread = gl_LocalInvocationID.x;
    [[unroll]] for (uint further = 0; further < AT_ONCE; further++) {
        [[unroll]] for (uint i = 0; i < ROWS; i++) {
            slice_sums[(further * ROWS + i) * THREADS + thread] = sums[min(first_d + further, DEPTH - 1)][i];
        }
    }
    barrier();
    for (uint item = thread; item < PASSED; item += THREADS) {
        const uint lane = item % LANES, d = first_d + item / (LANES * ROWS), from = item / LANES * THREADS + lane;
        vec4 sum = slice_sums[from];
        [[unroll]] for (uint slice = 1; slice < SLICES; slice++) {
            sum += slice_sums[from + slice * LANES];
        }
        if (first_block + lane < BLOCKS && d < DEPTH) {
            store(block_at(first_block + lane), first_k + d, item / LANES % ROWS, sum);
        }
    }
}

void main() {
    // Workgroups that share pixels are neighbours, so the input is read from memory once.
    const uint group = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    const uint first_block = group / LAYERS * LANES, first_k = group % LAYERS * DEPTH;
    const uint index = first_block + gl_LocalInvocationID.x % LANES;
    const uint slice = SLICES == 1 ? 0 : gl_LocalInvocationID.x / LANES;
    const Block block = block_at(min(index, BLOCKS - 1));

    [[unroll]] for (uint d = 0; d < DEPTH; d++) {
        [[unroll]] for (uint i = 0; i < ROWS; i++) {
            sums[d][i] = vec4(0.0);
        }
    }
    [[dont_unroll]] for (uint channel = slice; channel < CIN; channel += SLICES) {
        accumulate(block, first_k, channel);
    }

    [[unroll]] for (uint d = 0; d < DEPTH; d++) {
        if (SLICES == 1) {
            [[unroll]] for (uint i = 0; i < ROWS; i++) {
                if (index < BLOCKS) store(block, first_k + d, i, sums[d][i]);
            }
        } else if (d % AT_ONCE == 0) {
            if (d > 0) barrier();
            add_slices(first_block, first_k, d);
        }
    }
}
