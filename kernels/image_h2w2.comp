#version 450
// mm and addmm on RGBA images in which a texel holds a 2x2 block: top left, top right, bottom left, bottom right
// (the study of pytorch#49609). Multiplying two blocks takes two four-wide multiply-adds.
//
// BIAS  1 computes alpha * a * b + beta * bias

#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const int EACH_X = 1;  // an invocation's texels, which lie a workgroup apart
layout(constant_id = 3) const int EACH_Y = 1;

layout(binding = 0) uniform sampler2D a;
layout(binding = 1) uniform sampler2D b;
layout(binding = 2, rgba32f) writeonly uniform image2D c;
#if BIAS
layout(binding = 3) uniform sampler2D bias;
layout(binding = 4) uniform Scales { float alpha, beta; };
#endif

void main() {
    const ivec2 size = imageSize(c), apart = ivec2(gl_WorkGroupSize.x, gl_WorkGroupSize.y);
    const ivec2 first = ivec2(gl_WorkGroupID.xy) * apart * ivec2(EACH_X, EACH_Y) + ivec2(gl_LocalInvocationID.xy);
    if (any(greaterThanEqual(first, size))) return;

    vec4 sums[EACH_Y][EACH_X];
    [[unroll]] for (int i = 0; i < EACH_Y; i++) {
        [[unroll]] for (int j = 0; j < EACH_X; j++) {
            sums[i][j] = vec4(0.0);
        }
    }

    const int depth = textureSize(a, 0).x;
    for (int k = 0; k < depth; k++) {
        vec4 right[EACH_X];
        [[unroll]] for (int j = 0; j < EACH_X; j++) {
            right[j] = texelFetch(b, ivec2(min(first.x + j * apart.x, size.x - 1), k), 0);
        }
        [[unroll]] for (int i = 0; i < EACH_Y; i++) {
            const vec4 left = texelFetch(a, ivec2(k, min(first.y + i * apart.y, size.y - 1)), 0);
            [[unroll]] for (int j = 0; j < EACH_X; j++) {
                sums[i][j] = fma(left.xxzz, right[j].xyxy, sums[i][j]);
                sums[i][j] = fma(left.yyww, right[j].zwzw, sums[i][j]);
            }
        }
    }

    [[unroll]] for (int i = 0; i < EACH_Y; i++) {
        [[unroll]] for (int j = 0; j < EACH_X; j++) {
            const ivec2 place = first + ivec2(j, i) * apart;
            if (any(greaterThanEqual(place, size))) continue;
#if BIAS
            imageStore(c, place, alpha * sums[i][j] + beta * texelFetch(bias, place, 0));
#else
            imageStore(c, place, sums[i][j]);
#endif
        }
    }
}
