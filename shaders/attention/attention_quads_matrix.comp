#version 450
#extension GL_GOOGLE_include_directive : require
// Attention on cooperative matrices of a known layout.
#include "common/matrix.glsl"
#include "common/kernel.glsl"
#include "common/tensor.glsl"
#include "common/quads.glsl"
#include "attention/attention_quads.glsl"
