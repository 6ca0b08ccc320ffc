#version 450
#extension GL_GOOGLE_include_directive : require
// product_int8_quads_matrix.comp without the matrices, for tests.
#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
#define VECTOR 16
#define SUM int
#define SUM_WORD uint
#define EMULATED
#include "gemm/quads.glsl"
