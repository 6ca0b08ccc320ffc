#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on cooperative matrices: int8 into int32.
#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
#define SUM int
#include "gemm/matrix.glsl"
