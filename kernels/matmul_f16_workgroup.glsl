// One matrix is a whole tile. The driver stages, pipelines and divides it among the subgroups.
//
// WHOLE_TILES  1 if the tiles divide M, N and K

layout(binding = 0) readonly buffer A { float16_t a[]; };
layout(binding = 1) readonly buffer B { float16_t b[]; };
layout(binding = 2) writeonly buffer C { float16_t c[]; };

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, use>
#define Sum Matrix(float, TILE_M, TILE_N, gl_MatrixUseAccumulator)
#define Result Matrix(float16_t, TILE_M, TILE_N, gl_MatrixUseAccumulator)

// Beyond an edge, a clamped layout reads zero and drops stores.
#if WHOLE_TILES
#define EDGES gl_CooperativeMatrixClampModeUndefinedNV
#else
#define EDGES gl_CooperativeMatrixClampModeConstantNV
#endif
#define Layout tensorLayoutNV<2, EDGES>
#define LAYOUT_OF(rows, columns) setTensorLayoutDimensionNV(createTensorLayoutNV(2, EDGES), rows, columns)

void main() {
    const uvec2 corner = tile_corner();
    Layout a_layout = LAYOUT_OF(M, K);
    Layout b_layout = LAYOUT_OF(K, N);
    Layout c_layout = LAYOUT_OF(M, N);

    Sum sum = Sum(0.0);
    if (X1 == 0) {
    [[dont_unroll]] for (uint first = 0; first < STEPS; first += UNROLL) {
        [[unroll]] for (uint further = 0; further < UNROLL; further++) {
            if (STEPS % UNROLL != 0 && first + further >= STEPS) continue;
            const uint k = (first + further) * TILE_K;
            Matrix(float16_t, TILE_M, TILE_K, gl_MatrixUseA) left;
            Matrix(float16_t, TILE_K, TILE_N, gl_MatrixUseB) right;
            coopMatLoadTensorNV(left, a, 0, sliceTensorLayoutNV(a_layout, corner.x, TILE_M, k, TILE_K));
            coopMatLoadTensorNV(right, b, 0, sliceTensorLayoutNV(b_layout, k, TILE_K, corner.y, TILE_N));
            sum = coopMatMulAdd(left, right, sum);
        }
    }
    } else {
    for (uint first = 0; first < STEPS; first += UNROLL) {
        [[unroll]] for (uint further = 0; further < UNROLL; further++) {
            if (STEPS % UNROLL != 0 && first + further >= STEPS) continue;
            const uint k = (first + further) * TILE_K;
            Matrix(float16_t, TILE_M, TILE_K, gl_MatrixUseA) left;
            Matrix(float16_t, TILE_K, TILE_N, gl_MatrixUseB) right;
            coopMatLoadTensorNV(left, a, 0, sliceTensorLayoutNV(a_layout, corner.x, TILE_M, k, TILE_K));
            coopMatLoadTensorNV(right, b, 0, sliceTensorLayoutNV(b_layout, k, TILE_K, corner.y, TILE_N));
            sum = coopMatMulAdd(left, right, sum);
        }
    }
    }
    coopMatStoreTensorNV(Result(sum), c, 0, sliceTensorLayoutNV(c_layout, corner.x, TILE_M, corner.y, TILE_N));
}
