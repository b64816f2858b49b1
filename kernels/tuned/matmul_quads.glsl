// The row-major f32 operands of a tuned product, four floats at a time, and zero beyond K.
// The including shader supplies WHOLE_K, which says that its steps divide K.

layout(constant_id = 20) const bool A_TRANSPOSED = false;
layout(constant_id = 21) const bool B_TRANSPOSED = false;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 0) readonly buffer AQuads { vec4 a_quads[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 1) readonly buffer BQuads { vec4 b_quads[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
layout(binding = 2) writeonly buffer CQuads { vec4 c_quads[]; };

const bool ADJACENT = N % 4 == 0;

bool in_k(uint k) { return WHOLE_K || k < K; }

vec4 load_a(uint batch, uint m, uint quad_k) {
    vec4 value = vec4(0.0);
    if (K % 4 == 0 && !A_TRANSPOSED) {
        if (in_k(4 * quad_k)) value = a_quads[(batch * M + m) * (K / 4) + quad_k];
    } else {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            const uint k = 4 * quad_k + part;
            if (in_k(k)) value[part] = a[A_TRANSPOSED ? (batch * K + k) * M + m : (batch * M + m) * K + k];
        }
    }
    return value;
}

// Four columns of one row, where b is not transposed.
vec4 load_b_across(uint batch, uint k, uvec4 columns) {
    const uvec4 at = (batch * K + k) * N + columns;
    vec4 value = vec4(0.0);
    if (in_k(k)) {
        if (ADJACENT) value = b_quads[(batch * K + k) * (N / 4) + columns.x / 4];
        else value = vec4(b[at.x], b[at.y], b[at.z], b[at.w]);
    }
    return value;
}

// Four rows of one column, where b is transposed.
vec4 load_b_down(uint batch, uint n, uint quad_k) {
    vec4 value = vec4(0.0);
    if (K % 4 == 0) {
        if (in_k(4 * quad_k)) value = b_quads[(batch * N + n) * (K / 4) + quad_k];
    } else {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            if (in_k(4 * quad_k + part)) value[part] = b[(batch * N + n) * K + 4 * quad_k + part];
        }
    }
    return value;
}

void store_c(uint batch, uint m, uvec4 columns, vec4 value) {
    if (ADJACENT) {
        if (N % TILE_N == 0 || columns.x < N) c_quads[(batch * M + m) * (N / 4) + columns.x / 4] = value;
    } else {
        [[unroll]] for (uint part = 0; part < 4; part++) {
            if (columns[part] < N) c[(batch * M + m) * N + columns[part]] = value[part];
        }
    }
}
