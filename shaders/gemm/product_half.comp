#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products in plain arithmetic: fp16 into fp32. Operands stay narrow until they are multiplied,
// which halves what passes through registers and shared memory.
#define ELEMENT_TYPE FP16
#define VECTOR 8
#define INTEGERS false
#include "gemm/plain.glsl"

uint add_dot(uint sum, uvec4 a, uvec4 b) {
  float total = as_float(sum);
  UNROLL for (int i = 0; i < 4; ++i) {
    vec2 p = unpackHalf2x16(a[i]), q = unpackHalf2x16(b[i]);
    total = fma(p.y, q.y, fma(p.x, q.x, total));
  }
  return as_word(total);
}
