// The fragments of quads.glsl, on a device whose cooperative matrices have that layout.
#ifndef COMMON_QUADS_MATRIX_GLSL
#define COMMON_QUADS_MATRIX_GLSL
#include "common/matrix.glsl"
#include "common/kernel.glsl"

#define QuadLeft(ELEMENT, DEPTH) coopmat<ELEMENT, gl_ScopeSubgroup, 16, DEPTH, gl_MatrixUseA>
#define QuadRight(ELEMENT, DEPTH) coopmat<ELEMENT, gl_ScopeSubgroup, DEPTH, 16, gl_MatrixUseB>
#define QuadSums(SUM) coopmat<SUM, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define no_sums(SUM) QuadSums(SUM)(SUM(0))
#define multiply_add coopMatMulAdd

int subgroup_index() { return int(gl_SubgroupID); }
int lane_index() { return int(gl_SubgroupInvocationID); }
float exchange(float value, int distance) { return subgroupShuffleXor(value, distance); }

// A lane's words are its two of line q, then its two of line q + 8.
#define QUAD_FILL(Fragment, PUT) \
  void fill(out Fragment fragment, uvec4 words) { PUT(0) PUT(1) PUT(2) PUT(3) }

#define PUT_HALVES(i) { f16vec2 parts = unpackFloat2x16(words[i]); fragment[2 * i] = parts.x; fragment[2 * i + 1] = parts.y; }
// Of the ways to write it, this costs NVIDIA's compiler least, but still six instructions a word.
#define PUT_BYTES(i) {                                                      \
    i8vec4 parts = i8vec4((uvec4(words[i]) >> uvec4(0, 8, 16, 24)) & 255u); \
    fragment[4 * i] = parts.x; fragment[4 * i + 1] = parts.y;               \
    fragment[4 * i + 2] = parts.z; fragment[4 * i + 3] = parts.w;           \
  }

QUAD_FILL(QuadLeft(float16_t, 16), PUT_HALVES)
QUAD_FILL(QuadRight(float16_t, 16), PUT_HALVES)
QUAD_FILL(QuadLeft(int8_t, 32), PUT_BYTES)
QUAD_FILL(QuadRight(int8_t, 32), PUT_BYTES)

// Line i is the two vectors from `first + i * pitch`. Unlike `fill`, this costs nothing for each element.
#define load_left(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define load_right(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)

#endif
