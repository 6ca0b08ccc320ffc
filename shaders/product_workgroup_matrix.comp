#version 450
#extension GL_GOOGLE_include_directive : require
// Large plain products on VK_NV_cooperative_matrix2, where the driver stages the tiles with asynchronous copies.
#include "matrix.glsl"
#extension GL_NV_cooperative_matrix2 : require
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"
#include "product.glsl"

PARAMETER(46, int, PREFETCH);
layout(binding = 1) writeonly buffer y_Halves { float16_t data[]; } y_halves;
layout(binding = 7) readonly buffer x_Halves { float16_t data[]; } x_halves;
layout(binding = 8) readonly buffer w_Halves { float16_t data[]; } w_halves;

#define Sums(type) coopmat<type, gl_ScopeWorkgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>

Tile tile;
float largest = 0.0;

float finish(const in uint32_t row, const in uint32_t column, const in float sum) {
  Operands operands = load_operands(at(tile.row + int(row), tile.column + int(column)), 1);
  float result = as_float(apply_epilogue(uvec4(as_word(sum)), operands).x);
  largest = max(largest, abs(result));
  return result;
}

tensorLayoutNV<2> lines(int count, int size, int stride) {
  tensorLayoutNV<2> all = setTensorLayoutDimensionNV(createTensorLayoutNV(2), count, size);
  return setTensorLayoutStrideNV(all, stride, 1);
}

void main() {
  tile = this_tile();
  tile.row = min(tile.row, ROWS - TILE_M);
  tile.column = min(tile.column, COLUMNS - TILE_N);
  tensorLayoutNV<2> x_layout = lines(ROWS, DEPTH, x_stride4), w_layout = lines(COLUMNS, DEPTH, w_stride2);
  tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
  uint x_start = uint(launch.offsets[7]) & ~7u, w_start = uint(launch.offsets[8]) & ~7u;

  Sums(float) sums = Sums(float)(0.0);
  [[dont_unroll]] for (uint first = 0u; first < uint(DEPTH); first += uint(TILE_K * PREFETCH)) {
    UNROLL for (int i = 0; i < PREFETCH; ++i) {
      uint k = first + uint(i * TILE_K);
      coopmat<float16_t, gl_ScopeWorkgroup, TILE_M, TILE_K, gl_MatrixUseA> left;
      coopmat<float16_t, gl_ScopeWorkgroup, TILE_K, TILE_N, gl_MatrixUseB> right;
      coopMatLoadTensorNV(left, x_halves.data, x_start, sliceTensorLayoutNV(x_layout, tile.row, TILE_M, k, TILE_K));
      coopMatLoadTensorNV(right, w_halves.data, w_start, sliceTensorLayoutNV(w_layout, tile.column, TILE_N, k, TILE_K), transposed);
      sums = coopMatMulAdd(left, right, sums);
    }
  }
  if (STEP_COUNT > 0) coopMatPerElementNV(sums, sums, finish);
  if (largest > LARGEST_HALF) overflowed = 1u;
  Sums(float16_t) results = Sums(float16_t)(sums);
  coopMatStoreTensorNV(results, y_halves.data, uint(launch.offsets[1]) & ~7u,
                       sliceTensorLayoutNV(lines(ROWS, COLUMNS, y_stride4), tile.row, TILE_M, tile.column, TILE_N));
}
