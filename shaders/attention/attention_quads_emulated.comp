#version 450
#extension GL_GOOGLE_include_directive : require
// attention_quads_matrix.comp without the matrices, for tests.
#define SUM float
#define EMULATED
#include "attention/attention_quads.glsl"
