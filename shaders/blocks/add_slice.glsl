// Products on quads (see common/quads.glsl), a slice of 32 channels at a time.
#ifndef BLOCKS_ADD_SLICE_GLSL
#define BLOCKS_ADD_SLICE_GLSL
#define SUM float
#include "common/quads.glsl"

// Which of 16 columns a quad brings first or second. In this order, a lane's four sums in a row are neighbours.
int dealt_column(int quad, int second) { return quad / 2 * 4 + second * 2 + quad % 2; }

// A lane brings its eight channels of two rows, and of two columns.
void add_slice(inout QuadSums(float) sums, uvec4 upper, uvec4 lower, uvec4 first_column, uvec4 second_column) {
  UNROLL for (int second = 0; second < 2; ++second) {
    QuadLeft(HALF, 16) left;
    QuadRight(HALF, 16) right;
    fill(left, half_of(upper, lower, second));
    fill(right, half_of(first_column, second_column, second));
    sums = multiply_add(left, right, sums);
  }
}

#endif
