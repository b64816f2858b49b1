#version 450
// The tuned f32 product for a few rows or a small output, where the time goes on reading b. SPLITS workgroups share
// a tile. Within each, slices of threads take quads of K in turn, straight from memory, and are added in shared
// memory. The last workgroup to finish adds the workgroups' parts, in a fixed order.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require

#include "matmul_shape.glsl"

layout(constant_id = 10) const uint SPLITS = 1;

const uint TURN = 4 * SLICES * SPLITS;  // how much of K a tile's threads take with one quad each
const uint TURNS = (K + TURN - 1) / TURN, AHEAD = STEP / 4;
const bool WHOLE_K = K % TURN == 0;

#include "matmul_quads.glsl"

const uint TILE_QUADS = TILE_M * ROW_QUADS, PITCH = TILE_QUADS | 1;
const uint FOLDED = SLICES > 16 ? 4 : SLICES;  // many slices are first folded into this many, by more threads

shared vec4 slice_sums[SLICES * PITCH];

// The loads of `count` turns are issued together. `place` is this thread's first quad of columns and first row.
void accumulate(Tile tile, uint first_quad_k, uint count, uvec2 place) {
    vec4 left[AHEAD][THREAD_M];
    mat4 right[AHEAD][QUADS_N];
    [[unroll]] for (uint turn = 0; turn < count; turn++) {
        const uint quad_k = first_quad_k + turn * (TURN / 4);
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            const uvec4 columns = columns_to_load(tile, place.x + j * LANES_N, ADJACENT);
            [[unroll]] for (uint part = 0; part < 4; part++) {
                right[turn][j][part] = B_TRANSPOSED
                    ? load_b_down(tile.batch, columns[part], quad_k) : load_b_across(tile.batch, 4 * quad_k + part, columns);
            }
            if (B_TRANSPOSED) right[turn][j] = transpose(right[turn][j]);
        }
        [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
            left[turn][i] = load_a(tile.batch, row_to_load(tile.m + place.y + i), quad_k);
        }
    }
    [[unroll]] for (uint turn = 0; turn < count; turn++) {
        [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
            [[unroll]] for (uint part = 0; part < 4; part++) {
                [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
                    sums[i][j] = fma(vec4(left[turn][i][part]), right[turn][j][part], sums[i][j]);
                }
            }
        }
    }
}

void fold_slices() {
    for (uint item = gl_LocalInvocationID.x; item < FOLDED * TILE_QUADS; item += THREADS) {
        const uint home = item / TILE_QUADS * PITCH + item % TILE_QUADS;
        vec4 sum = slice_sums[home];
        [[unroll]] for (uint further = FOLDED; further < SLICES; further += FOLDED) {
            sum += slice_sums[home + further * PITCH];
        }
        slice_sums[home] = sum;
    }
    barrier();
}

void store(Tile tile, uint item, vec4 sum) {
    const uint m = tile.m + item / ROW_QUADS;
    if (M % TILE_M == 0 || m < M) store_c(tile.batch, m, columns_of(tile, item % ROW_QUADS, ADJACENT), sum);
}

void main() {
    const uint TILES = BATCH * TILES_M * TILES_N;
    if (workgroup() >= TILES * SPLITS) return;
    const uint index = workgroup() % TILES, split = SPLITS == 1 ? 0 : workgroup() / TILES;
    const Tile tile = tile_at(index);
    const uint thread = gl_LocalInvocationID.x, slice = thread / LANES;
    const uvec2 place = uvec2(thread % LANES_N, thread % LANES / LANES_N * THREAD_M);

    clear_sums();
    [[dont_unroll]] for (uint turn = 0; turn + AHEAD <= TURNS; turn += AHEAD) {
        accumulate(tile, (turn * SPLITS + split) * SLICES + slice, AHEAD, place);
    }
    accumulate(tile, ((TURNS - TURNS % AHEAD) * SPLITS + split) * SLICES + slice, TURNS % AHEAD, place);

    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
            slice_sums[slice * PITCH + (place.y + i) * ROW_QUADS + place.x + j * LANES_N] = sums[i][j];
        }
    }
    barrier();
    if (FOLDED < SLICES) fold_slices();

    for (uint item = thread; item < TILE_QUADS; item += THREADS) {
        vec4 sum = slice_sums[item];
        [[unroll]] for (uint other = 1; other < FOLDED; other++) {
            sum += slice_sums[other * PITCH + item];
        }
        if (SPLITS == 1) store(tile, item, sum);
        else parts[(index * SPLITS + split) * TILE_QUADS + item] = sum;
    }
    if (SPLITS == 1 || !arrives_last(index, SPLITS)) return;

    for (uint item = thread; item < TILE_QUADS; item += THREADS) {
        vec4 sum = vec4(0.0);
        [[unroll]] for (uint part = 0; part < SPLITS; part++) {
            sum += parts[(index * SPLITS + part) * TILE_QUADS + item];
        }
        store(tile, item, sum);
    }
}
