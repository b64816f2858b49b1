// Each subgroup owns a block of the tile, as a grid of the device's matrices. Tiles move in words of eight halves,
// and the next step's travel from memory to registers while the present ones are multiplied.
//
// ALIGNED  1 if K and N are divisible by 8, so that a word is one access

#if ALIGNED
#define Stored uvec4
#else
#define Stored float16_t
#endif
layout(binding = 0) readonly buffer A { Stored a[]; };
layout(binding = 1) readonly buffer B { Stored b[]; };
layout(binding = 2) writeonly buffer C { Stored c[]; };

#define Left coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MMA_K, MMA_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define Result coopmat<float16_t, gl_ScopeSubgroup, MMA_M, MMA_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

const uint THREADS = gl_WorkGroupSize.x;
const uint DOWN = TILE_M / SUBGROUPS_M / MMA_M, ACROSS = TILE_N / SUBGROUPS_N / MMA_N;  // a subgroup's matrices
const uint A_WORDS = TILE_K / 8, B_WORDS = TILE_N / 8;                                  // in a row
const uint A_PITCH = A_WORDS + 1, B_PITCH = B_WORDS + 1;                                // against bank conflicts
const uint A_LOADS = TILE_M * A_WORDS / THREADS, B_LOADS = TILE_K * B_WORDS / THREADS;
const uint B_AT = TILE_M * A_PITCH, STAGE = B_AT + TILE_K * B_PITCH;
const uint RESULT_ROWS = SUBGROUPS_M * MMA_M;  // that pass through shared memory at a time

shared uvec4 pool[BUFFERS * STAGE > RESULT_ROWS * B_PITCH ? BUFFERS * STAGE : RESULT_ROWS * B_PITCH];

uvec4 a_fetched[A_LOADS], b_fetched[B_LOADS];
Sum sums[DOWN][ACROSS];

#if ALIGNED
#define LOAD_WORD(result, matrix, row, word, columns) result = matrix[(row) * (columns / 8) + (word)]
#else
#define LOAD_WORD(result, matrix, row, word, columns)                                     \
    [[unroll]] for (uint part = 0; part < 8; part++) {                                    \
        const uint column = 8 * (word) + part;                                            \
        if (column >= columns) continue;                                                  \
        const f16vec2 pair = f16vec2(matrix[(row) * columns + column], float16_t(0.0));   \
        result[part / 2] |= packFloat2x16(pair) << (part % 2 * 16);                       \
    }
#endif

void fetch(uvec2 corner, uint step) {
    const uint thread = gl_LocalInvocationID.x;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        const uint m = corner.x + thread / A_WORDS + i * (THREADS / A_WORDS), word = step * A_WORDS + thread % A_WORDS;
        a_fetched[i] = uvec4(0);
        if ((WHOLE_M || m < M) && (WHOLE_K || 8 * word < K)) LOAD_WORD(a_fetched[i], a, m, word, K);
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        const uint k = step * TILE_K + thread / B_WORDS + i * (THREADS / B_WORDS);
        const uint word = corner.y / 8 + thread % B_WORDS;
        b_fetched[i] = uvec4(0);
        if ((WHOLE_K || k < K) && (WHOLE_N || 8 * word < N)) LOAD_WORD(b_fetched[i], b, k, word, N);
    }
}

void stash(uint stage) {
    const uint thread = gl_LocalInvocationID.x;
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
        pool[stage + (thread / A_WORDS + i * (THREADS / A_WORDS)) * A_PITCH + thread % A_WORDS] = a_fetched[i];
    }
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
        pool[stage + B_AT + (thread / B_WORDS + i * (THREADS / B_WORDS)) * B_PITCH + thread % B_WORDS] = b_fetched[i];
    }
}

// Subgroups take rows of matrices in turn, so that one row from each makes RESULT_ROWS adjacent rows.
uint my_row(uint i) { return i * RESULT_ROWS + gl_SubgroupID / SUBGROUPS_N * MMA_M; }
uint my_word(uint j) { return (gl_SubgroupID % SUBGROUPS_N * ACROSS + j) * (MMA_N / 8); }

void multiply(uint stage) {
    [[unroll]] for (uint k = 0; k < TILE_K; k += MMA_K) {
        Right right[ACROSS];
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            coopMatLoad(right[j], pool, stage + B_AT + k * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
        }
        [[unroll]] for (uint i = 0; i < DOWN; i++) {
            Left left;
            coopMatLoad(left, pool, stage + my_row(i) * A_PITCH + k / 8, A_PITCH, ROW_MAJOR);
            [[unroll]] for (uint j = 0; j < ACROSS; j++) {
                sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
            }
        }
    }
}

void store_word(uint m, uint word, uvec4 value) {
    if (!((WHOLE_M || m < M) && (WHOLE_N || 8 * word < N))) return;
#if ALIGNED
    c[m * (N / 8) + word] = value;
#else
    [[unroll]] for (uint part = 0; part < 8; part++) {
        if (8 * word + part < N) c[m * N + 8 * word + part] = unpackFloat2x16(value[part / 2])[part % 2];
    }
#endif
}

void main() {
    const uvec2 corner = tile_corner();
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            sums[i][j] = Sum(0.0);
        }
    }

    fetch(corner, 0);
    if (X1 == 0) {
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        const uint stage = step % BUFFERS * STAGE;
        stash(stage);
        fetch(corner, min(step + 1, STEPS - 1));
        barrier();
        multiply(stage);
        if (BUFFERS == 1) barrier();
    }
    } else {
    stash(0);
    fetch(corner, min(1, STEPS - 1));
    [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
        barrier();
        if (BUFFERS == 2) {
            stash((step + 1) % BUFFERS * STAGE);
            if (X1 == 1) fetch(corner, min(step + 2, STEPS - 1));
            else if (step + 2 < STEPS) fetch(corner, step + 2);
        }
        multiply(step % BUFFERS * STAGE);
        if (BUFFERS == 1) { barrier(); stash(0); if (step + 2 < STEPS) fetch(corner, step + 2); }
    }
    }

    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        barrier();
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            coopMatStore(Result(sums[i][j]), pool, my_row(0) * B_PITCH + my_word(j), B_PITCH, ROW_MAJOR);
        }
        barrier();
        for (uint item = gl_LocalInvocationID.x; item < RESULT_ROWS * B_WORDS; item += THREADS) {
            const uint row = item / B_WORDS, word = item % B_WORDS;
            store_word(corner.x + i * RESULT_ROWS + row, corner.y / 8 + word, pool[row * B_PITCH + word]);
        }
    }
}
