// The row-major f32 operands of c = a * b, read as zero beyond their edges.
//
// The including shader supplies M, N and K, and WHOLE_M, WHOLE_N and WHOLE_K, which say that its tiles divide
// that dimension and so need no test.
//
// TRANSPOSE_A, TRANSPOSE_B  1 if that operand is stored transposed
// VEC4                      1 to move four floats at a time; K and N must be divisible by 4
// ATOMIC                    1 to add to c, which must start at zero, instead of storing

#define A_IN_QUADS (VEC4 && !TRANSPOSE_A)
#define B_IN_QUADS (VEC4 && !TRANSPOSE_B)

#if A_IN_QUADS
layout(binding = 0) readonly buffer A { vec4 a[]; };
#else
layout(binding = 0) readonly buffer A { float a[]; };
#endif

#if B_IN_QUADS
layout(binding = 1) readonly buffer B { vec4 b[]; };
#else
layout(binding = 1) readonly buffer B { float b[]; };
#endif

#if ATOMIC
layout(binding = 2) coherent buffer C { uint c[]; };
#elif VEC4
layout(binding = 2) writeonly buffer C { vec4 c[]; };
#else
layout(binding = 2) writeonly buffer C { float c[]; };
#endif

bool in_m(uint m) { return WHOLE_M || m < M; }
bool in_n(uint n) { return WHOLE_N || n < N; }
bool in_k(uint k) { return WHOLE_K || k < K; }

// The functions that end in 4 take the column in quads: they cover columns 4 * quad to 4 * quad + 3.

#if A_IN_QUADS
vec4 load_a4(uint batch, uint m, uint quad) {
    if (!(in_m(m) && in_k(4 * quad))) return vec4(0.0);
    return a[(batch * M + m) * (K / 4) + quad];
}
#else
float load_a(uint batch, uint m, uint k) {
    if (!(in_m(m) && in_k(k))) return 0.0;
    return a[TRANSPOSE_A == 1 ? (batch * K + k) * M + m : (batch * M + m) * K + k];
}

vec4 load_a4(uint batch, uint m, uint quad) {
    const uint k = 4 * quad;
    return vec4(load_a(batch, m, k), load_a(batch, m, k + 1), load_a(batch, m, k + 2), load_a(batch, m, k + 3));
}
#endif

#if B_IN_QUADS
vec4 load_b4(uint batch, uint k, uint quad) {
    if (!(in_k(k) && in_n(4 * quad))) return vec4(0.0);
    return b[(batch * K + k) * (N / 4) + quad];
}
#else
float load_b(uint batch, uint k, uint n) {
    if (!(in_k(k) && in_n(n))) return 0.0;
    return b[TRANSPOSE_B == 1 ? (batch * N + n) * K + k : (batch * K + k) * N + n];
}

vec4 load_b4(uint batch, uint k, uint quad) {
    const uint n = 4 * quad;
    return vec4(load_b(batch, k, n), load_b(batch, k, n + 1), load_b(batch, k, n + 2), load_b(batch, k, n + 3));
}
#endif

#if VEC4
void store_c4(uint batch, uint m, uint quad, vec4 value) {
    if (in_m(m) && in_n(4 * quad)) c[(batch * M + m) * (N / 4) + quad] = value;
}
#else
void store_c(uint batch, uint m, uint n, float value) {
    if (!(in_m(m) && in_n(n))) return;
    const uint index = (batch * M + m) * N + n;
#if ATOMIC
    // Compare bits, not floats: a NaN never equals itself, and the loop would not end.
    uint seen = 0, expected;
    do {
        expected = seen;
        seen = atomicCompSwap(c[index], expected, floatBitsToUint(uintBitsToFloat(expected) + value));
    } while (seen != expected);
#else
    c[index] = value;
#endif
}

void store_c4(uint batch, uint m, uint quad, vec4 value) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        store_c(batch, m, 4 * quad + i, value[i]);
    }
}
#endif
