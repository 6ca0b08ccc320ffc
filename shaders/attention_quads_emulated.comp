#version 450
#extension GL_GOOGLE_include_directive : require
// attention_quads_matrix.comp without the matrices, for tests.
#include "kernel.glsl"
#include "tensor.glsl"

#define SUM float
#include "quads_emulated.glsl"
#include "attention_quads.glsl"
