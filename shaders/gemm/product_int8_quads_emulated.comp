#version 450
#extension GL_GOOGLE_include_directive : require
// product_int8_quads_matrix.comp without the matrices, for tests.
#include "common/kernel.glsl"
#include "common/tensor.glsl"
#include "common/epilogue.glsl"

#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
#define VECTOR 16
#define SUM int
#define SUM_WORD uint
#include "common/quads_emulated.glsl"
#include "gemm/product_quads.glsl"
