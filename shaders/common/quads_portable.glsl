// The fragments of quads.glsl, on 16x16x16 cooperative matrices of any layout. Lanes and the driver hand each other
// elements through a corner of shared memory that is their subgroup's own.
#ifndef COMMON_QUADS_PORTABLE_GLSL
#define COMMON_QUADS_PORTABLE_GLSL
#include "common/quads_matrix.glsl"
#include "common/tensor.glsl"

const int CORNER_VECTORS = 64;  // The sums of one fragment.
const int LINE_PITCH = 3;       // It spreads an operand's lines over the banks.
shared uvec4 corners[THREADS / 32 * CORNER_VECTORS];

int own_corner() { return subgroup_index() * CORNER_VECTORS; }

PARAMETER(bool, MATRICES_CONVERGE);  // See `GpuFamily`.

void meet() {
  if (MATRICES_CONVERGE) memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  else controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

void write_lines(uvec4 words) {
  meet();
  int upper = own_corner() + (lane_index() >> 2) * LINE_PITCH;
  UNROLL for (int i = 0; i < 4; ++i) corners[upper + i / 2 * 8 * LINE_PITCH + i % 2][lane_index() & 3] = words[i];
  meet();
}

void fill(out QuadLeft(HALF, 16) fragment, uvec4 words) {
  write_lines(words);
  load_left(fragment, corners, own_corner(), LINE_PITCH);
}

void fill(out QuadRight(HALF, 16) fragment, uvec4 words) {
  write_lines(words);
  load_right(fragment, corners, own_corner(), LINE_PITCH);
}

// Each of 32 lanes has at least eight of the 256 elements, which here only serve as its storage.
void settle(inout QuadSums(float) sums) {
  meet();
  coopMatStore(sums, corners, own_corner(), 4, gl_CooperativeMatrixLayoutRowMajor);
  meet();
  UNROLL for (int i = 0; i < 8; ++i) {
    int row = i / 4 * 8 + (lane_index() >> 2), column = i / 2 % 2 * 8 + (lane_index() & 3) * 2 + i % 2;
    sums[i] = as_float(corners[own_corner() + row * 4 + (column >> 2)][column & 3]);
  }
}

#endif
