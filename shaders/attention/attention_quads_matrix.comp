#version 450
#extension GL_GOOGLE_include_directive : require
// Attention on cooperative matrices of a known layout.
#include "attention/attention_quads.glsl"
