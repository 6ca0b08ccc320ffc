#version 450
#extension GL_GOOGLE_include_directive : require
// attention_quads_matrix.comp without the matrices, for tests.
#include "common/kernel.glsl"
#include "common/tensor.glsl"

#define SUM float
#include "common/quads_emulated.glsl"
#include "attention/attention_quads.glsl"
