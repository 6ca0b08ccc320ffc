#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on cooperative matrices: int8 into int32.
#include "matrix.glsl"
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"

#define ELEMENT int8_t
#define ELEMENT_TYPE INT8
PARAMETER(60, int, VECTOR);  // 16, or 8 where a fragment's rows are that short. Each then fills half of a shared vector.
#define SUM int
#include "product_tiles.glsl"
