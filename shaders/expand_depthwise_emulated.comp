#version 450
#extension GL_GOOGLE_include_directive : require
// expand_depthwise_matrix.comp without the matrices, for tests.
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"

#define SUM float
#include "quads_emulated.glsl"
#include "expand_depthwise.glsl"
