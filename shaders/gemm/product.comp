#version 450
#extension GL_GOOGLE_include_directive : require
// Convolution and matrix products in plain 32-bit arithmetic, on any device.
#define VECTOR 4
#include "gemm/plain.glsl"

uint add_dot(uint sum, uvec4 a, uvec4 b) {
  if (INTEGERS) return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  vec4 p = as_float(a), q = as_float(b);
  return as_word(fma(p.w, q.w, fma(p.z, q.z, fma(p.y, q.y, fma(p.x, q.x, as_float(sum))))));
}
