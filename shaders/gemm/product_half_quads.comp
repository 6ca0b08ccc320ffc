#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on fragments that lanes fill themselves: fp16 or bf16 into fp32.
#pragma builds matrix bfloat portable emulated
#define ELEMENT HALF
#define ELEMENT_TYPE HALF_TYPE
#define VECTOR 8
#define SUM float
#define SUM_WORD as_word
#include "gemm/quads.glsl"
