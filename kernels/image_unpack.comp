#version 450
// Unpacks an image with a 2x2 block per texel into one with one element per texel.

layout(local_size_x_id = 0, local_size_y_id = 1) in;

layout(binding = 0) uniform sampler2D blocks;
layout(binding = 1, rgba32f) writeonly uniform image2D elements;

void main() {
    const ivec2 place = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(place, imageSize(elements)))) return;
    const vec4 block = texelFetch(blocks, place / 2, 0);
    imageStore(elements, place, vec4(block[place.y % 2 * 2 + place.x % 2], 0.0, 0.0, 0.0));
}
