// Loads of four elements along a GEMM's depth, of any type, each widened to a word. Whatever lies past the channels or
// the depth is zero in at least one operand.
//
// Gives: `load_x_vector`, `load_w_vector`, `decode_w_vector` and `guard_gathered`, as vectors.glsl does.
#ifndef GEMM_WORDS_GLSL
#define GEMM_WORDS_GLSL
#include "gemm/codes.glsl"

PARAMETER(bool, INTEGERS);

uvec4 keep_channels(uvec4 words, int k) {
  return CHANNELS % 4 == 0 ? words : mix(uvec4(0u), words, lessThan(split_depth(k).z + ivec4(0, 1, 2, 3), ivec4(CHANNELS)));
}

uvec4 load_x_vector(Row row, int k) {
  if (x_type != FP32 && x_type != INT32) return gather_x(row, k);
  if (!X_VECTORS || GATED || CHANNELS % 4 != 0) return gather_x(row, k);
  // Nothing is left to do to these, so nothing waits for them here.
  uvec4 words = uvec4(PAD_VALUE);
  int index;
  if (find_input(row, split_depth(k), index) && within_depth(k)) words = x_quads.data[index >> 2];
  return words;
}

void guard_gathered() {}  // Nothing is narrowed.

uvec4 load_w_vector(int column, int k) {
  if (!W_VECTORS) return gather_weights(column, k, INTEGERS);
  if (W_BITS != 0) return load_codes(column, k, 4);
  uvec4 words = w_load4(column + (within_depth(k) ? k : 0), 4);
  if (!within_depth(k)) words = uvec4(0u);
  return W_PACKED ? words : keep_channels(words, k);
}

uvec4 decode_w_vector(uvec4 loaded) { return W_BITS != 0 && W_VECTORS ? four_weights(loaded, 0, INTEGERS) : loaded; }

#endif
