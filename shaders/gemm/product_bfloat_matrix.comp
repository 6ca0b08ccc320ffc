#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on cooperative matrices: bf16 into fp32.
#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#define ELEMENT_TYPE BF16
#define VECTOR 8
#define SUM float
#include "gemm/matrix.glsl"
