#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products on packed dot products: int8 into int32, four at a time.
#extension GL_EXT_integer_dot_product : require
#define ELEMENT_TYPE INT8
#define VECTOR 16
#define INTEGERS true
#include "gemm/plain.glsl"

uint add_dot(uint sum, uvec4 a, uvec4 b) {
  UNROLL for (int i = 0; i < 4; ++i) sum += uint(dotPacked4x8EXT(int(a[i]), int(b[i])));
  return sum;
}
