#version 450
#extension GL_GOOGLE_include_directive : require
// expand_depthwise_matrix.comp without the matrices, for tests.
#define SUM float
#define EMULATED
#include "blocks/expand_depthwise.glsl"
