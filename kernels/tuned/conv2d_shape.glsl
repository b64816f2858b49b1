// The constant shape of a tuned convolution. Divisions become multiplications, and edge tests that cannot fail vanish.

layout(constant_id = 30) const uint IMAGES = 1;
layout(constant_id = 31) const uint CIN = 1;
layout(constant_id = 32) const uint H = 8;
layout(constant_id = 33) const uint W = 8;
layout(constant_id = 34) const uint COUT = 1;
layout(constant_id = 35) const uint KH = 1;
layout(constant_id = 36) const uint KW = 1;
layout(constant_id = 37) const uint STRIDE = 1;
layout(constant_id = 38) const uint PADDING = 0;
layout(constant_id = 39) const uint DILATION = 1;

const uint OH = (H + 2 * PADDING - DILATION * (KH - 1) - 1) / STRIDE + 1;
const uint OW = (W + 2 * PADDING - DILATION * (KW - 1) - 1) / STRIDE + 1;
const uint TAPS = KH * KW, AREA = OH * OW;

layout(binding = 0) readonly buffer Inputs { float inputs[]; };  // NCHW
layout(binding = 0) readonly buffer InputQuads { vec4 input_quads[]; };
layout(binding = 1) readonly buffer Weights { float weights[]; };  // OIHW
layout(binding = 1) readonly buffer WeightQuads { vec4 weight_quads[]; };
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };  // NCHW
layout(binding = 2) writeonly buffer OutputQuads { vec4 output_quads[]; };
