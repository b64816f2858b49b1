// A product in tiles, pipelined twice over: the next step's tiles travel from memory to registers, and the next k's
// operands from shared memory to registers, while the present ones are multiplied. The last workgroup to finish a
// shared tile adds its parts. Nothing is zeroed or waited for, and the sum's order is fixed.
//
// The including shader supplies ADJACENT, B_TRANSPOSED, load_a, load_b_across, load_b_down and store_c.

const uint QUADS_M = (THREAD_M + 3) / 4, COLUMN_QUADS = QUADS_M * LANES_M, QUADS_K = TILE_K / 4;
const uint A_QUADS = COLUMN_QUADS * TILE_K, A_LOADS = (A_QUADS + THREADS - 1) / THREADS;
const uint B_QUADS = ROW_QUADS * TILE_K, B_LOADS = (B_QUADS + THREADS - 1) / THREADS;

// Both tiles are stored by k. An operand that arrives along k is skewed, which spreads its stores over the banks.
const uint A_SKEW = QUADS_K < 8 ? 8 / QUADS_K : 1, B_SKEW = B_TRANSPOSED ? A_SKEW : 0;
const uint B_AT = A_QUADS + QUADS_K * A_SKEW, STAGE = B_AT + B_QUADS + QUADS_K * B_SKEW;

// At the end the same memory adds up the slices, ROUND quads of each thread at a time. A thread keeps KEPT of them.
const uint QUADS = THREAD_M * QUADS_N, KEPT = (QUADS + SLICES - 1) / SLICES;
const uint ROUND = (STAGE > THREADS * SLICES ? STAGE / (THREADS * SLICES) : 1) * SLICES;
const uint EXCHANGE = SLICES == 1 ? 0 : THREADS * (ROUND < QUADS ? ROUND : QUADS);

shared vec4 pool[STAGE > EXCHANGE ? STAGE : EXCHANGE];

vec4 a_fetched[A_LOADS], b_fetched[B_LOADS];
vec4 left[2][QUADS_M], right[2][QUADS_N];
vec4 kept[KEPT];

uint slice() { return SLICES == 1 ? 0 : gl_LocalInvocationID.x / LANES; }
uint lane() { return SLICES == 1 ? gl_LocalInvocationID.x : gl_LocalInvocationID.x % LANES; }

// Lanes pair up along both axes, which lets NVIDIA's shared memory serve a 128-bit read in half the cycles.
uint lane_m() { return lane() / (2 * LANES_N) * 2 + lane() % 2; }
uint lane_n() { return lane() / 2 % LANES_N; }

// The row of the tile that is a lane's i-th. Lanes take four rows in turn, and then what is left of THREAD_M.
uint row_of(uint owner, uint i) {
    const uint width = THREAD_M % 4 == 0 || i < THREAD_M / 4 * 4 ? 4 : THREAD_M % 4;
    return i / 4 * 4 * LANES_M + owner * width + min(i % 4, width - 1);
}

// The place along the tile's side that a thread's i-th load fills, for an operand that arrives along k.
uint slot_of(uint i) { return gl_LocalInvocationID.x / QUADS_K + i * (THREADS / QUADS_K); }

bool is_loaded(uint i, uint quads) { return (i + 1) * THREADS <= quads || gl_LocalInvocationID.x + i * THREADS < quads; }

void fetch(Tile tile, uint step) {
    const uint thread = gl_LocalInvocationID.x, quad_k = step * QUADS_K + thread % QUADS_K;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        const uint slot = slot_of(i);
        const uint row = THREAD_M % 4 == 0 ? slot : row_of(slot / 4 % LANES_M, slot / (4 * LANES_M) * 4 + slot % 4);
        if (is_loaded(i, A_QUADS)) a_fetched[i] = load_a(tile.batch, row_to_load(tile.m + row), quad_k);
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        if (!is_loaded(i, B_QUADS)) continue;
        if (B_TRANSPOSED) {
            const uint column = columns_to_load(tile, slot_of(i) / 4, ADJACENT)[slot_of(i) % 4];
            b_fetched[i] = load_b_down(tile.batch, column, quad_k);
        } else {
            const uint k = step * TILE_K + thread / ROW_QUADS + i * (THREADS / ROW_QUADS);
            b_fetched[i] = load_b_across(tile.batch, k, columns_to_load(tile, thread % ROW_QUADS, ADJACENT));
        }
    }
}

void stash_down(uint at, uint side_quads, uint skew, uint i, vec4 value) {
    const uint first_slot = slot_of(0), quad_k = gl_LocalInvocationID.x % QUADS_K;
    const uint place = at + quad_k * (4 * side_quads + skew) + first_slot / 4 + i * (THREADS / QUADS_K / 4);
    [[unroll]] for (uint part = 0; part < 4; part++) {
        pool[place + part * side_quads][first_slot % 4] = value[part];
    }
}

void stash() {
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        if (is_loaded(i, A_QUADS)) stash_down(0, COLUMN_QUADS, A_SKEW, i, a_fetched[i]);
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        if (!is_loaded(i, B_QUADS)) continue;
        if (B_TRANSPOSED) stash_down(B_AT, ROW_QUADS, B_SKEW, i, b_fetched[i]);
        else pool[B_AT + gl_LocalInvocationID.x + i * THREADS] = b_fetched[i];
    }
}

void read_operands(uint k) {
    const uint a_at = slice() * (STEP * COLUMN_QUADS + STEP / 4 * A_SKEW) + lane_m();
    const uint b_at = slice() * (STEP * ROW_QUADS + STEP / 4 * B_SKEW) + lane_n();
    [[unroll]] for (uint i = 0; i < QUADS_M; i++) {
        left[k % 2][i] = pool[a_at + (k * COLUMN_QUADS + k / 4 * A_SKEW + i * LANES_M)];
    }
    [[unroll]] for (uint j = 0; j < QUADS_N; j++) {
        right[k % 2][j] = pool[b_at + (B_AT + k * ROW_QUADS + k / 4 * B_SKEW + j * LANES_N)];
    }
}

void multiply(uint k) {
    [[unroll]] for (uint i = 0; i < THREAD_M; i++) {
        [[unroll]] for (uint j = 0; j < THREAD_N; j++) {
            sums[i][j / 4][j % 4] = fma(left[k % 2][i / 4][i % 4], right[k % 2][j / 4][j % 4], sums[i][j / 4][j % 4]);
        }
    }
}

void accumulate(Tile tile, uint first, uint end) {
    // In a long loop, fetching the last step twice costs less than a branch.
    const bool is_long = (WHOLE > 0 ? STEPS : SPAN) > 8;
    clear_sums();
    fetch(tile, first);
    stash();
    barrier();
    read_operands(0);
    [[dont_unroll]] for (uint next = first + 1; next <= end; next++) {
        if (is_long || next < end) fetch(tile, min(next, end - 1));
        [[unroll]] for (uint k = 0; k < STEP - 1; k++) {
            read_operands(k + 1);
            multiply(k);
        }
        barrier();
        stash();
        barrier();
        read_operands(0);
        multiply(STEP - 1);
    }
}

vec4 sum_at(uint quad) {
    // The compiler cannot see that this is 1. Without it the sums must live in the aligned quads of registers that
    // stores need, and NVIDIA's pays for that in the inner loop.
    const float one = float(min(gl_NumWorkGroups.x, 1));
    return sums[quad / QUADS_N][quad % QUADS_N] * one;
}

void keep_sums() {
    [[unroll]] for (uint quad = 0; quad < KEPT; quad++) {
        kept[quad] = sum_at(quad);
    }
}

void add_slices() {
    [[unroll]] for (uint first = 0; first < QUADS; first += ROUND) {
        barrier();
        [[unroll]] for (uint further = 0; further < ROUND; further++) {
            if (first + further < QUADS) pool[further * THREADS + gl_LocalInvocationID.x] = sum_at(first + further);
        }
        barrier();
        [[unroll]] for (uint further = 0; further < ROUND; further += SLICES) {
            if (first + further >= QUADS) continue;
            const uint mine = QUADS % SLICES == 0 ? slice() : min(slice(), QUADS - 1 - first - further);
            const uint from = mine * THREADS + lane();
            vec4 sum = pool[from + further * THREADS];
            [[unroll]] for (uint other = 1; other < SLICES; other++) {
                sum += pool[from + (further * THREADS + other * LANES)];
            }
            kept[min((first + further) / SLICES, KEPT - 1)] = sum;
        }
    }
}

void add_parts(uint first, uint count) {
    const uint TOGETHER = KEPT < 16 ? 16 / KEPT : 1;
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        kept[i] = vec4(0.0);
    }
    [[dont_unroll]] for (uint part = 0; part < count; part += TOGETHER) {
        [[unroll]] for (uint further = 0; further < TOGETHER; further++) {
            const uint from = (first + min(part + further, count - 1)) * (KEPT * THREADS) + gl_LocalInvocationID.x;
            [[unroll]] for (uint i = 0; i < KEPT; i++) {
                const vec4 value = parts[from + i * THREADS];
                kept[i] += further == 0 || part + further < count ? value : vec4(0.0);
            }
        }
    }
}

// Leave this workgroup's part of a shared tile. If it is the last to do so, take the sum of them all.
bool completes(uint shared_tile) {
    const uint first = shared_tile * PITCH / SPAN, count = (shared_tile * PITCH + STEPS - 1) / SPAN + 1 - first;
    bool is_last = true;
    if (count > 1) {
        // A workgroup's number plus its tile's is different for every part.
        const uint own = (workgroup() - WHOLE + shared_tile) * (KEPT * THREADS) + gl_LocalInvocationID.x;
        [[unroll]] for (uint i = 0; i < KEPT; i++) {
            parts[own + i * THREADS] = kept[i];
        }
        is_last = arrives_last(shared_tile, count);
        if (is_last) add_parts(first + shared_tile, count);
    }
    return is_last;
}

void store(Tile tile) {
    [[unroll]] for (uint i = 0; i < KEPT; i++) {
        const uint quad = i * SLICES + slice(), m = tile.m + row_of(lane_m(), quad / QUADS_N);
        if ((QUADS % SLICES == 0 || quad < QUADS) && (M % TILE_M == 0 || m < M)) {
            store_c(tile.batch, m, columns_of(tile, quad % QUADS_N * LANES_N + lane_n(), ADJACENT), kept[i]);
        }
    }
}

void work(uint group) {
    const bool shares = SHARED_TILES > 0 && group >= WHOLE;
    uint at = shares ? (group - WHOLE) * SPAN : 0;
    const uint end = shares ? min(at + SPAN, SHARED_TILES * PITCH) : STEPS;
    [[dont_unroll]] while (true) {
        const uint shared_tile = at / PITCH, start = shared_tile * PITCH;
        const Tile tile = tile_at(shares ? WHOLE + shared_tile : group);
        accumulate(tile, at - start, min(end - start, STEPS));
        if (SLICES == 1) keep_sums();
        else add_slices();
        if (!shares || completes(shared_tile)) store(tile);
        at = start + PITCH;
        if (SHARED_TILES == 0 || PITCH % SPAN == 0 || at >= end) break;
        barrier();
    }
}

void main() {
    if (workgroup() < WHOLE + (SHARED_TILES * PITCH + SPAN - 1) / SPAN) work(workgroup());
}
