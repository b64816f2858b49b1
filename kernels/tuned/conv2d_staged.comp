#version 450
// A thread makes RUN adjacent pixels of one row for DEPTH output channels. It reads a span of an input row once and
// slides the filter's row along it in registers, so it needs far fewer reads than an implicit matrix product.
// The next step's patch and weights travel from memory to registers while the present ones are used.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "conv2d_shape.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint RUN = 4;      // a thread's pixels
layout(constant_id = 2) const uint DEPTH = 4;    // a thread's output channels
layout(constant_id = 3) const uint RUNS = 1;     // threads across a tile
layout(constant_id = 4) const uint ROWS = 1;     // threads down a tile
layout(constant_id = 5) const uint LAYERS = 1;   // threads through a tile's output channels
layout(constant_id = 6) const uint SLICES = 1;   // copies of those threads that share out the input channels
layout(constant_id = 7) const uint STEP = 1;     // input channels that a slice takes between barriers

const uint THREADS = gl_WorkGroupSize.x;
const uint TILE_W = RUN * RUNS, TILE_K = DEPTH * LAYERS;
const uint TILES_ACROSS = (OW + TILE_W - 1) / TILE_W;
const uint SLICE_THREADS = RUNS * ROWS * LAYERS;
const uint CHANNELS = SLICES * STEP;  // staged at a time
const uint STEPS = (CIN + CHANNELS - 1) / CHANNELS;

// The patch is [channel][row][run][quad]: each run has its own aligned copy of the span that it reads.
// The weights follow as [channel][tap][quad of output channels]. Odd pitches keep 128-bit accesses off each
// other's banks.
const uint SPAN = (RUN - 1) * STRIDE + (KW - 1) * DILATION + 1;
const uint SPAN_QUADS = (SPAN + 3) / 4, SPAN_PITCH = SPAN_QUADS | 1;
const uint PATCH_ROWS = (ROWS - 1) * STRIDE + (KH - 1) * DILATION + 1;
const uint SPANS = CHANNELS * PATCH_ROWS * RUNS;
const uint WEIGHT_PITCH = (TILE_K / 4) | 1;
const uint WEIGHTS_AT = SPANS * SPAN_PITCH;
const uint STAGE = WEIGHTS_AT + CHANNELS * TAPS * WEIGHT_PITCH;

const uint PATCH_QUADS = SPANS * SPAN_QUADS, PATCH_LOADS = (PATCH_QUADS + THREADS - 1) / THREADS;
const uint WEIGHT_QUADS = CHANNELS * TAPS * TILE_K / 4, WEIGHT_LOADS = (WEIGHT_QUADS + THREADS - 1) / THREADS;

// At the end the same memory passes the sums between threads, for as many of a thread's channels as fit.
const uint RUN_QUADS = (RUN + 3) / 4, RUN_PITCH = RUN_QUADS | 1;
const uint EXCHANGE = THREADS * RUN_PITCH;
const uint POOL = STAGE > EXCHANGE ? STAGE : EXCHANGE;
const uint AT_ONCE = POOL / EXCHANGE;

shared vec4 pool[POOL];

vec4 patch_fetched[PATCH_LOADS], weights_fetched[WEIGHT_LOADS];
vec4 sums[DEPTH / 4][RUN];

struct Tile { uint image, k, y, x; };

void fetch(Tile tile, uint step) {
    const bool rows_fit = PADDING == 0 && OH % ROWS == 0, columns_fit = PADDING == 0 && OW % TILE_W == 0;
    [[unroll]] for (uint i = 0; i < PATCH_LOADS; i++) {
        const uint item = gl_LocalInvocationID.x + i * THREADS, span = item / SPAN_QUADS, quad = item % SPAN_QUADS;
        const uint channel = span / (PATCH_ROWS * RUNS);
        // Above or left of the image these wrap round to huge values.
        const uint y = tile.y * STRIDE + span / RUNS % PATCH_ROWS - PADDING;
        const uint x = (tile.x + span % RUNS * RUN) * STRIDE + 4 * quad - PADDING;
        const uint index = ((tile.image * CIN + channel) * H + y) * W + x + step * (CHANNELS * H * W);
        const bool wanted = ((i + 1) * THREADS <= PATCH_QUADS || item < PATCH_QUADS) && (rows_fit || y < H)
            && (CIN % CHANNELS == 0 || step * CHANNELS + channel < CIN);
        [[unroll]] for (uint part = 0; part < 4; part++) {
            const bool in_span = part <= (SPAN - 1) % 4 || quad < SPAN_QUADS - 1;
            patch_fetched[i][part] = 0.0;
            if (wanted && in_span && (columns_fit || x + part < W)) patch_fetched[i][part] = inputs[index + part];
        }
    }
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        const uint item = gl_LocalInvocationID.x + i * THREADS;
        const uint k = tile.k + item / (CHANNELS * TAPS) * 4, crs = item % (CHANNELS * TAPS) + step * (CHANNELS * TAPS);
        const bool wanted = ((i + 1) * THREADS <= WEIGHT_QUADS || item < WEIGHT_QUADS)
            && (CIN % CHANNELS == 0 || crs < CIN * TAPS);
        [[unroll]] for (uint part = 0; part < 4; part++) {
            weights_fetched[i][part] = 0.0;
            if (wanted && (COUT % TILE_K == 0 || k + part < COUT)) {
                weights_fetched[i][part] = weights[k * (CIN * TAPS) + crs + part * (CIN * TAPS)];
            }
        }
    }
}

void stash() {
    [[unroll]] for (uint i = 0; i < PATCH_LOADS; i++) {
        const uint item = gl_LocalInvocationID.x + i * THREADS;
        if ((i + 1) * THREADS <= PATCH_QUADS || item < PATCH_QUADS) {
            pool[item + item / SPAN_QUADS * (SPAN_PITCH - SPAN_QUADS)] = patch_fetched[i];
        }
    }
    [[unroll]] for (uint i = 0; i < WEIGHT_LOADS; i++) {
        const uint item = gl_LocalInvocationID.x + i * THREADS;
        if ((i + 1) * THREADS <= WEIGHT_QUADS || item < WEIGHT_QUADS) {
            const uint place = item % (CHANNELS * TAPS) * WEIGHT_PITCH + item / (CHANNELS * TAPS);
            pool[WEIGHTS_AT + place] = weights_fetched[i];
        }
    }
}

// Multiplies one row of one input channel's filters by one span.
void slide(uint span_at, uint weights_at) {
    float span[4 * SPAN_QUADS];
    [[unroll]] for (uint quad = 0; quad < SPAN_QUADS; quad++) {
        const vec4 four = pool[span_at + quad];
        span[4 * quad] = four.x;
        span[4 * quad + 1] = four.y;
        span[4 * quad + 2] = four.z;
        span[4 * quad + 3] = four.w;
    }
    [[unroll]] for (uint tap = 0; tap < KW; tap++) {
        [[unroll]] for (uint quad = 0; quad < DEPTH / 4; quad++) {
            const vec4 weight = pool[weights_at + tap * WEIGHT_PITCH + quad];
            [[unroll]] for (uint i = 0; i < RUN; i++) {
                sums[quad][i] = fma(vec4(span[i * STRIDE + tap * DILATION]), weight, sums[quad][i]);
            }
        }
    }
}

void accumulate() {
    const uint thread = gl_LocalInvocationID.x;
    const uint run = thread % RUNS, row = thread / RUNS % ROWS, layer = thread / (RUNS * ROWS) % LAYERS;
    const uint first_channel = thread / SLICE_THREADS * STEP;
    const uint spans_at = ((first_channel * PATCH_ROWS + row * STRIDE) * RUNS + run) * SPAN_PITCH;
    const uint weights_at = WEIGHTS_AT + first_channel * TAPS * WEIGHT_PITCH + layer * (DEPTH / 4);
    [[dont_unroll]] for (uint channel = 0; channel < STEP; channel++) {
        [[unroll]] for (uint line = 0; line < KH; line++) {
            const uint patch_row = channel * PATCH_ROWS + line * DILATION;
            slide(spans_at + patch_row * (RUNS * SPAN_PITCH), weights_at + (channel * KH + line) * (KW * WEIGHT_PITCH));
        }
    }
}

void hand_over(uint d) {
    // The compiler cannot see that this is 1. Without it the sums must live in the aligned quads of registers that
    // these stores need, and NVIDIA's pays for that with moves in the inner loop.
    const float one = float(min(gl_NumWorkGroups.x, 1));
    [[unroll]] for (uint quad = 0; quad < RUN_QUADS; quad++) {
        vec4 value;
        [[unroll]] for (uint part = 0; part < 4; part++) {
            value[part] = sums[d / 4][min(4 * quad + part, RUN - 1)][d % 4];
        }
        pool[d % AT_ONCE * EXCHANGE + gl_LocalInvocationID.x * RUN_PITCH + quad] = value * one;
    }
}

// Add up the slices, with neighbouring threads on neighbouring pixels so that the stores coalesce.
void store(Tile tile, uint first_d) {
    [[unroll]] for (uint i = 0; i < (RUN + SLICES - 1) / SLICES; i++) {
        const uint item = gl_LocalInvocationID.x + i * THREADS, owner = item / RUN, along = item % RUN;
        const uint x = tile.x + item % TILE_W, y = tile.y + item / TILE_W % ROWS;
        const uint k = tile.k + item / (TILE_W * ROWS) * DEPTH;
        const bool wanted = ((i + 1) * SLICES <= RUN || owner < SLICE_THREADS)
            && (OW % TILE_W == 0 || x < OW) && (OH % ROWS == 0 || y < OH);
        if (!wanted) continue;
        const uint from = owner * RUN_PITCH + along / 4, to = ((tile.image * COUT + k) * OH + y) * OW + x;
        [[unroll]] for (uint further = 0; further < (AT_ONCE < DEPTH ? AT_ONCE : DEPTH); further++) {
            const uint d = first_d + further;
            if (d >= DEPTH) continue;
            float sum = pool[from + further * EXCHANGE][along % 4];
            [[unroll]] for (uint slice = 1; slice < SLICES; slice++) {
                sum += pool[from + (further * EXCHANGE + slice * SLICE_THREADS * RUN_PITCH)][along % 4];
            }
            if (COUT % TILE_K == 0 || k + d < COUT) outputs[to + d * OH * OW] = sum;
        }
    }
}

void main() {
    // Workgroups that share weights are neighbours, so the weights are read from memory once.
    const uint place = gl_WorkGroupID.x;
    const Tile tile = Tile(
        gl_WorkGroupID.y, gl_WorkGroupID.z * TILE_K, place / TILES_ACROSS * ROWS, place % TILES_ACROSS * TILE_W);

    [[unroll]] for (uint quad = 0; quad < DEPTH / 4; quad++) {
        [[unroll]] for (uint i = 0; i < RUN; i++) {
            sums[quad][i] = vec4(0.0);
        }
    }

    fetch(tile, 0);
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        stash();
        // In a long loop, fetching the last step twice costs less than a branch.
        if (STEPS > 4 || step + 1 < STEPS) fetch(tile, min(step + 1, STEPS - 1));
        barrier();
        accumulate();
        barrier();
    }

    [[unroll]] for (uint d = 0; d < DEPTH; d++) {
        if (d % AT_ONCE == 0 && d > 0) barrier();
        hand_over(d);
        if (d % AT_ONCE == AT_ONCE - 1 || d == DEPTH - 1) {
            barrier();
            store(tile, d - d % AT_ONCE);
        }
    }
}
