#version 450
// The tuned f32 product for all but a few rows, which also multiplies a Winograd convolution's transforms.

#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require

#include "matmul_shape.glsl"
#include "matmul_schedule.glsl"
#include "matmul_quads.glsl"
#include "matmul_tiled.glsl"
