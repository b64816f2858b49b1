// The buffers, dimensions and index arithmetic of a convolution whose shape arrives in push constants.
//
// WEIGHT_BITS  32 or 16
// CONTIGUOUS   1 assumes that the weights are packed, and ignores the pitches within a filter

#if WEIGHT_BITS == 16
#extension GL_EXT_shader_16bit_storage : require
#define Weight float16_t
#else
#define Weight float
#endif

layout(binding = 0) readonly buffer Inputs { float inputs[]; };      // NCHW
layout(binding = 1) readonly buffer Weights { Weight weights[]; };   // OIHW
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };   // NCHW

layout(push_constant) uniform Problem {
    uint k, crs, npq;
    uint channels, height, width, input_count;
    uint kernel_width, kernel_area, weight_count;
    uint weight_row_pitch, weight_channel_pitch, weight_filter_pitch;
    uint output_width, output_area;
    uint stride, padding, dilation;
    uint kernel_width_magic, kernel_width_shift, kernel_area_magic, kernel_area_shift;
    uint output_width_magic, output_width_shift, output_area_magic, output_area_shift;
} p;

struct Tap { uint channel, y, x; };
struct Pixel { uint image, y, x; };

// n / d for n < 2^31, given shift = ceil(log2(d)) and magic = 2^32 * (2^shift - d) / d + 1.
uint divide(uint n, uint magic, uint shift) {
    uint high, low;
    umulExtended(n, magic, high, low);
    return (high + n) >> shift;
}

Tap tap_at(uint crs) {
    const uint channel = divide(crs, p.kernel_area_magic, p.kernel_area_shift);
    const uint rest = crs - channel * p.kernel_area;
    const uint y = divide(rest, p.kernel_width_magic, p.kernel_width_shift);
    return Tap(channel, y, rest - y * p.kernel_width);
}

Pixel pixel_at(uint npq) {
    const uint image = divide(npq, p.output_area_magic, p.output_area_shift);
    const uint rest = npq - image * p.output_area;
    const uint y = divide(rest, p.output_width_magic, p.output_width_shift);
    return Pixel(image, y, rest - y * p.output_width);
}

// Where a tap lies within one filter.
uint weight_offset(uint crs) {
#if CONTIGUOUS
    return crs;
#else
    const Tap tap = tap_at(crs);
    return tap.channel * p.weight_channel_pitch + tap.y * p.weight_row_pitch + tap.x;
#endif
}

uint input_index(uint image, uint channel, uint y, uint x) {
    return ((image * p.channels + channel) * p.height + y) * p.width + x;
}

uint output_index(Pixel pixel, uint k) {
    return (pixel.image * p.k + k) * p.output_area + pixel.y * p.output_width + pixel.x;
}
