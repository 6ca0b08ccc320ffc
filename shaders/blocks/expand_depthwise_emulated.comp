#version 450
#extension GL_GOOGLE_include_directive : require
// expand_depthwise_matrix.comp without the matrices, for tests.
#include "common/kernel.glsl"
#include "common/tensor.glsl"
#include "common/epilogue.glsl"

#define SUM float
#include "common/quads_emulated.glsl"
#include "blocks/expand_depthwise.glsl"
