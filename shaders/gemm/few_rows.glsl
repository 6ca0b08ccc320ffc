// What the kernels for a few rows share. Every workgroup reads whole rows, so it can do an RMS norm on the way: x is
// multiplied by the norm's factors as it is loaded, and a row's sums are scaled at the end.
//
// Gives: `normalise` for a thread's loads, and `share_squares` and `finish` for either side of the last barrier.
#ifndef GEMM_FEW_ROWS_GLSL
#define GEMM_FEW_ROWS_GLSL
#extension GL_KHR_shader_subgroup_arithmetic : require
#define KEEPS_TILING  // Its tiling follows from the weights and the few rows, so it suits every size.
#include "gemm/codes.glsl"

OPTIONAL_INPUT(factors, 11)
PARAMETER(int, SUBGROUPS);
OPTION(bool, NORMALISES, false);
OPTION(float, EPSILON, 0.0);
OPTION(float, PER_CHANNEL, 1.0);

shared float partial_squares[SUBGROUPS * TILE_M];

int factor_index(int k) { return factors_index(at(0, within_depth(k) ? k : 0)); }

vec4 normalise(vec4 x, vec4 factors, inout float squares) {
  squares = fma(x.w, x.w, fma(x.z, x.z, fma(x.y, x.y, fma(x.x, x.x, squares))));
  precise vec4 scaled = x * factors;
  return scaled;
}

void share_squares(int row, float squares) {
  if (!NORMALISES) return;
  float sum = subgroupAdd(squares);
  if (subgroupElect()) partial_squares[int(gl_SubgroupID) * TILE_M + row] = sum;
}

void finish(Tile tile, int row, int column, vec4 sums, Operands operands) {
  precise vec4 results = sums;
  if (NORMALISES) {
    float squares = 0;
    UNROLL for (int i = 0; i < SUBGROUPS; ++i) squares += partial_squares[i * TILE_M + row];
    results *= inversesqrt(fma(squares, PER_CHANNEL, EPSILON));
  }
  int count = result_count(tile, row, column);
  if (count > 0) y_store4(y_index(output_coordinates(tile, row, column)), count, apply_epilogue(as_word(results), operands));
}

#endif
