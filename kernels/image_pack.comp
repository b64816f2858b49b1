#version 450
// Packs an image with one element per texel into one with a 2x2 block per texel.
// Beyond an odd edge a block holds zeros.

layout(local_size_x_id = 0, local_size_y_id = 1) in;

layout(binding = 0) uniform sampler2D elements;
layout(binding = 1, rgba32f) writeonly uniform image2D blocks;

float element(ivec2 place) {
    if (any(greaterThanEqual(place, textureSize(elements, 0)))) return 0.0;
    return texelFetch(elements, place, 0).x;
}

void main() {
    const ivec2 place = ivec2(gl_GlobalInvocationID.xy), corner = 2 * place;
    if (any(greaterThanEqual(place, imageSize(blocks)))) return;
    const vec2 top = vec2(element(corner), element(corner + ivec2(1, 0)));
    const vec2 bottom = vec2(element(corner + ivec2(0, 1)), element(corner + ivec2(1, 1)));
    imageStore(blocks, place, vec4(top, bottom));
}
