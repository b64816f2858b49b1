#version 450
// An i8 vector times a transposed i8 matrix, summed in i32 (the study of uVkCompute#40).
//
// Rows are padded to whole 128-bit words, and neighbouring lanes read neighbouring words. Nothing assumes a
// subgroup size. ROW_PER_SUBGROUP needs full subgroups: without them, Intel's may be narrower than gl_SubgroupSize.
//
// STRATEGY     ROW_PER_WORKGROUP; SHARED_VECTOR, which also stages the vector in shared memory for several rows;
//              STRIDED, where a fixed number of workgroups stride over the rows; or ROW_PER_SUBGROUP
// DOT_PRODUCT  1 uses the device's packed dot product

#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#if DOT_PRODUCT
#extension GL_EXT_integer_dot_product : require
#endif

#define ROW_PER_WORKGROUP 0
#define SHARED_VECTOR 1
#define STRIDED 2
#define ROW_PER_SUBGROUP 3

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint N = 16;
layout(constant_id = 2) const uint K = 16;
layout(constant_id = 3) const uint ROWS = 1;   // rows in a workgroup
layout(constant_id = 4) const uint AHEAD = 1;  // words that a lane loads before it uses the first

layout(binding = 0) readonly buffer Vector { ivec4 vector[]; };
layout(binding = 1) readonly buffer Matrix { ivec4 matrix[]; };
layout(binding = 2) writeonly buffer Result { int result[]; };

const uint THREADS = gl_WorkGroupSize.x;
const uint WORDS = (K + 15) / 16;

// Returns a word of the vector, with the padding after its last element cleared.
ivec4 load_vector(uint word) {
    ivec4 value = vector[word];
    if (K % 16 != 0 && word == WORDS - 1) {
        [[unroll]] for (int i = 0; i < 4; i++) {
            value[i] = int(bitfieldExtract(uint(value[i]), 0, 8 * clamp(int(K % 16) - 4 * i, 0, 4)));
        }
    }
    return value;
}

#if STRATEGY == SHARED_VECTOR
shared ivec4 staged[WORDS];
#define vector_word(word) staged[word]
#else
#define vector_word(word) load_vector(word)
#endif

int add_products(int sum, ivec4 left, ivec4 right) {
    [[unroll]] for (int i = 0; i < 4; i++) {
#if DOT_PRODUCT
        sum += dotPacked4x8EXT(left[i], right[i]);
#else
        [[unroll]] for (int bit = 0; bit < 32; bit += 8) {
            sum += bitfieldExtract(left[i], bit, 8) * bitfieldExtract(right[i], bit, 8);  // these extend the sign
        }
#endif
    }
    return sum;
}

// Returns one lane's share of a row that `lanes` lanes read together.
int share_of_row(uint row, uint lane, uint lanes) {
    int sum = 0;
    uint word = lane;
    for (; word + (AHEAD - 1) * lanes < WORDS; word += AHEAD * lanes) {
        ivec4 fetched[AHEAD];
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            fetched[i] = matrix[row * WORDS + word + i * lanes];
        }
        [[unroll]] for (uint i = 0; i < AHEAD; i++) {
            sum = add_products(sum, vector_word(word + i * lanes), fetched[i]);
        }
    }
    for (; word < WORDS; word += lanes) {
        sum = add_products(sum, vector_word(word), matrix[row * WORDS + word]);
    }
    return sum;
}

#if STRATEGY == ROW_PER_SUBGROUP

void main() {
    const uint end = min((gl_WorkGroupID.x + 1) * ROWS, N);
    for (uint row = gl_WorkGroupID.x * ROWS + gl_SubgroupID; row < end; row += gl_NumSubgroups) {
        const int sum = subgroupAdd(share_of_row(row, gl_SubgroupInvocationID, gl_SubgroupSize));
        if (subgroupElect()) result[row] = sum;
    }
}

#else

shared int subgroup_sums[THREADS];

void sum_row(uint row) {
    const int sum = subgroupAdd(share_of_row(row, gl_LocalInvocationID.x, THREADS));
    if (subgroupElect()) subgroup_sums[gl_SubgroupID] = sum;
    barrier();
    if (gl_LocalInvocationID.x == 0) {
        int total = 0;
        for (uint i = 0; i < gl_NumSubgroups; i++) {
            total += subgroup_sums[i];
        }
        result[row] = total;
    }
}

void main() {
#if STRATEGY == ROW_PER_WORKGROUP
    sum_row(gl_WorkGroupID.x);
#elif STRATEGY == SHARED_VECTOR
    for (uint word = gl_LocalInvocationID.x; word < WORDS; word += THREADS) {
        staged[word] = load_vector(word);
    }
    for (uint row = gl_WorkGroupID.x * ROWS; row < min((gl_WorkGroupID.x + 1) * ROWS, N); row++) {
        barrier();
        sum_row(row);
    }
#else
    for (uint row = gl_WorkGroupID.x; row < N; row += gl_NumWorkGroups.x) {
        sum_row(row);
        barrier();
    }
#endif
}

#endif
