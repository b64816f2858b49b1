#version 450
// The tuned f32 convolution. The shape is constant, so divisions become multiplications and edge tests that
// cannot fail vanish.
//
// STAGED  1 stages patches of the input in shared memory; 0 reads memory directly, for filters of a few taps

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint N = 1;
layout(constant_id = 2) const uint CIN = 1;
layout(constant_id = 3) const uint H = 8;
layout(constant_id = 4) const uint W = 8;
layout(constant_id = 5) const uint COUT = 1;
layout(constant_id = 6) const uint KH = 1;
layout(constant_id = 7) const uint KW = 1;
layout(constant_id = 8) const uint STRIDE = 1;
layout(constant_id = 9) const uint PADDING = 0;
layout(constant_id = 10) const uint DILATION = 1;
layout(constant_id = 11) const uint RUN = 4;      // a thread's pixels
layout(constant_id = 12) const uint DEPTH = 4;    // a thread's output channels
layout(constant_id = 13) const uint RUNS = 1;     // staged: threads across a tile
layout(constant_id = 14) const uint ROWS = 1;     // staged: threads down a tile
layout(constant_id = 15) const uint LAYERS = 1;   // staged: threads through a tile's output channels
layout(constant_id = 16) const uint SLICES = 1;   // staged: copies of those threads that share out the input channels
layout(constant_id = 17) const uint STEP = 1;     // staged: input channels that a slice takes between barriers
layout(constant_id = 18) const uint BUFFERS = 1;  // staged: 2 saves a barrier a step, for twice the shared memory
layout(constant_id = 19) const uint LINES = 1;    // staged: filter rows in one turn of the inner loop, 1 or KH

layout(binding = 0) readonly buffer Inputs { float inputs[]; };     // NCHW
layout(binding = 1) readonly buffer Weights { float weights[]; };   // OIHW
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };  // NCHW

const uint THREADS = gl_WorkGroupSize.x;
const uint OH = (H + 2 * PADDING - DILATION * (KH - 1) - 1) / STRIDE + 1;
const uint OW = (W + 2 * PADDING - DILATION * (KW - 1) - 1) / STRIDE + 1;
const uint TAPS = KH * KW;

#if STAGED
#include "conv2d_staged.glsl"
#else
#include "conv2d_direct.glsl"
#endif
