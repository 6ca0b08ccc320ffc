// Cooperative matrices whose elements we place ourselves. Vulkan leaves a fragment's layout to the driver, so the host
// uses this only where quad_probe_matrix.comp has shown it to hold:
//
// A subgroup is 8 quads of 4 lanes. Quad q holds lines q and q + 8 (rows on the left, columns on the right). A line is
// two runs of four words, and lane l of the quad holds word l of each. In the sums, it has rows q and q + 8, at columns
// 2l, 2l + 1, 2l + 8 and 2l + 9.
#include "quad_parts.glsl"

#define QuadLeft(ELEMENT, DEPTH) coopmat<ELEMENT, gl_ScopeSubgroup, 16, DEPTH, gl_MatrixUseA>
#define QuadRight(ELEMENT, DEPTH) coopmat<ELEMENT, gl_ScopeSubgroup, DEPTH, 16, gl_MatrixUseB>
#define QuadSums(SUM) coopmat<SUM, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define no_sums(SUM) QuadSums(SUM)(SUM(0))
#define multiply_add coopMatMulAdd

int subgroup_index() { return int(gl_SubgroupID); }
int lane_index() { return int(gl_SubgroupInvocationID); }
float exchange(float value, int distance) { return subgroupShuffleXor(value, distance); }

// A lane's words are its two of line q, then its two of line q + 8.
#define QUAD_FILL(Fragment, PER_WORD, UNPACK)                                                          \
  void fill(out Fragment fragment, uvec4 words) {                                                      \
    UNROLL for (int i = 0; i < 4 * PER_WORD; ++i) fragment[i] = UNPACK(words[i / PER_WORD])[i % PER_WORD]; \
  }

// Of the ways to write it, this costs NVIDIA's compiler least, but still six instructions a word.
#define UNPACK_BYTES(word) i8vec4((uvec4(word) >> uvec4(0, 8, 16, 24)) & 255u)

QUAD_FILL(QuadLeft(float16_t, 16), 2, unpackFloat2x16)
QUAD_FILL(QuadRight(float16_t, 16), 2, unpackFloat2x16)
QUAD_FILL(QuadLeft(int8_t, 32), 4, UNPACK_BYTES)
QUAD_FILL(QuadRight(int8_t, 32), 4, UNPACK_BYTES)

// Line i is the two vectors from `first + i * pitch`. Unlike `fill`, this costs nothing for each element.
#define load_left(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define load_right(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)
