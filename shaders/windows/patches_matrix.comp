#version 450
#extension GL_GOOGLE_include_directive : require
// Large convolutions on cooperative matrices of a known layout: fp16 into fp32.
#include "windows/patches.glsl"
