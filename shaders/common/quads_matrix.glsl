// The types and operations of quads.glsl on cooperative matrices, whatever their layout.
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

// Line i is the two vectors from `first + i * pitch`. Unlike `fill`, this costs nothing for each element.
#define load_left(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define load_right(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutColumnMajor)
// The same with lines that run across the depth: line i holds the i-th element of every column.
#define load_right_turned(fragment, vectors, first, pitch) coopMatLoad(fragment, vectors, first, pitch, gl_CooperativeMatrixLayoutRowMajor)

#endif
