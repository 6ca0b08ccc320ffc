#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on cooperative matrices: int8 into int32.
#include "common/matrix.glsl"
#include "common/kernel.glsl"
#include "common/tensor.glsl"
#include "common/epilogue.glsl"

#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
PARAMETER(60, int, VECTOR);  // 16, or 8 where a fragment's rows are that short. Each then fills half of a shared vector.
#define SUM int
#include "gemm/product_tiles.glsl"
