#version 450
// mm and addmm on RGBA images with one matrix element to a texel, as before pytorch#49609: three lanes of every
// fetch are wasted, and an invocation makes one output.
//
// BIAS  1 computes alpha * a * b + beta * bias

layout(local_size_x_id = 0, local_size_y_id = 1) in;

layout(binding = 0) uniform sampler2D a;
layout(binding = 1) uniform sampler2D b;
layout(binding = 2, rgba32f) writeonly uniform image2D c;
#if BIAS
layout(binding = 3) uniform sampler2D bias;
layout(binding = 4) uniform Scales { float alpha, beta; };
#endif

void main() {
    const ivec2 place = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(place, imageSize(c)))) return;

    const int depth = textureSize(a, 0).x;
    float sum = 0.0;
    for (int k = 0; k < depth; k++) {
        sum = fma(texelFetch(a, ivec2(k, place.y), 0).x, texelFetch(b, ivec2(place.x, k), 0).x, sum);
    }
#if BIAS
    sum = alpha * sum + beta * texelFetch(bias, place, 0).x;
#endif
    imageStore(c, place, vec4(sum, 0.0, 0.0, 0.0));
}
