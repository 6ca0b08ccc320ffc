#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution and a depthwise one in one kernel, on cooperative matrices of a known layout.
#include "matrix.glsl"
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"
#include "quads.glsl"
#include "expand_depthwise.glsl"
