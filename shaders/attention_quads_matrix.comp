#version 450
#extension GL_GOOGLE_include_directive : require
// Attention on cooperative matrices of a known layout.
#include "matrix.glsl"
#include "kernel.glsl"
#include "tensor.glsl"
#include "quads.glsl"
#include "attention_quads.glsl"
