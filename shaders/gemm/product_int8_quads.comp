#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on fragments that lanes fill themselves: int8 into int32.
#pragma builds matrix emulated
#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
#define VECTOR 16
#define SUM int
#define SUM_WORD uint
#include "gemm/quads.glsl"
