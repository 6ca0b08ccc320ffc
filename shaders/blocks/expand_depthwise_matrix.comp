#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution and a depthwise one in one kernel, on cooperative matrices of a known layout.
#include "common/matrix.glsl"
#include "common/kernel.glsl"
#include "common/tensor.glsl"
#include "common/epilogue.glsl"
#include "common/quads.glsl"
#include "blocks/expand_depthwise.glsl"
