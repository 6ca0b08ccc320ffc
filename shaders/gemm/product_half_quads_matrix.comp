#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on cooperative matrices of a known layout: fp16 into fp32.
#define ELEMENT float16_t
#define ELEMENT_TYPE FP16
#define VECTOR 8
#define SUM float
#define SUM_WORD as_word
#include "gemm/quads.glsl"
