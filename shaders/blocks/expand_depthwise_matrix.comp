#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution and a depthwise one in one kernel, on cooperative matrices of a known layout.
#include "blocks/expand_depthwise.glsl"
