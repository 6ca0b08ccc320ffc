// Quantised weights, which stay packed in w as a stream of W_BITS-bit numbers, least significant first.
// A number n stands for `(n / 2^(W_BITS - 1) - 1) * range + centre`, and `scales` holds (range, centre) pairs.
//
// With W_VECTORS the stream is in the product's order, and a column has a pair for every SCALE_BLOCK channels.
// Otherwise it is in the model's order, with a pair for every SCALE_BLOCK weights.
//
// Gives: `load_codes` for a run that is still packed, `four_weights` and `eight_halves` to unpack it, and `gather_weights`.
#ifndef GEMM_CODES_GLSL
#define GEMM_CODES_GLSL
#include "gemm/geometry.glsl"

OPTIONAL_INPUT(scales, 10)
OPTION(int, W_BITS, 0);  // 0 if the weights are not packed.
OPTION(int, SCALE_BLOCK, 1);
OPTION(int, COLUMN_SPAN, 1);  // The numbers from one column to the next.

// Up to 64 bits: the `count` numbers from `first`, which is a multiple of `count`.
uvec2 load_numbers(int first, int count) {
  int bit = remainder(first, 32) * W_BITS;
  int word = quotient(first, 32) * W_BITS + quotient(bit, 32), shift = remainder(bit, 32);
  if (count * W_BITS == 64) return w_pairs.data[quotient(first, count)];
  if (count * W_BITS == 32) return uvec2(w_words.data[quotient(first, count)], 0u);
  if (W_BITS != 3) return uvec2(w_words.data[word] >> shift, 0u);
  uvec2 both = uvec2(w_words.data[word], w_words.data[word + 1]);
  return uvec2(both.x >> shift | both.y << 1 << (31 - shift), both.y >> shift);
}

uvec2 load_scale(int pair) { return scales_type == FP16 ? uvec2(scales_words.data[pair], 0u) : scales_pairs.data[pair]; }

// Zero past the depth.
uvec2 load_scale(int column, int k) {
  int block = SCALE_BLOCK >= CHANNELS || !within_depth(k) ? 0 : quotient(split_depth(k).z, SCALE_BLOCK);
  uvec2 scale = load_scale(quotient(column, COLUMN_SPAN) * DIVIDE_UP(CHANNELS, SCALE_BLOCK) + block);
  return within_depth(k) ? scale : uvec2(0u);
}

// A run of a column's weights, still packed: numbers in xy, and their scale in zw.
uvec4 load_codes(int column, int k, int count) {
  return uvec4(load_numbers(column + (within_depth(k) ? k : 0), count), load_scale(column, k));
}

vec2 scale_of(uvec4 codes) { return scales_type == FP16 ? unpackHalf2x16(codes.z) : as_float(codes.zw); }

// Numbers `first` to `first + 3` of a run, in [-1, 1). Masking them into a float's mantissa is cheaper than converting.
vec4 four_fractions(uvec4 codes, int first) {
  int bit = first * W_BITS;
  uint word = bit >= 32 ? codes.y >> (bit & 31) : codes.x >> (bit & 31);
  if (bit < 32 && bit + 4 * W_BITS > 32) word |= codes.y << ((32 - bit) & 31);
  uvec4 starts = uvec4(0, 1, 2, 3) * uint(W_BITS);
  uvec4 words = uvec4(word) >> (starts & 16u), places = starts & 15u;  // A mantissa has no room for a whole word.
  // The power of two whose mantissa, at those places, counts in steps of 2 / 2^W_BITS.
  uvec4 power = (uint(127 + 24 - W_BITS) - places) << 23;
  // The offset is always 0. It keeps the exponent in a register, since an instruction has room for only one constant.
  uvec4 exponent = power + uint(launch.offsets[10]);
  return as_float((words & (uvec4((1u << W_BITS) - 1u) << places)) | exponent) - (as_float(power) + 1.0);
}

// The same four as weights. An integer product takes the nearest integers.
uvec4 four_weights(uvec4 codes, int first, bool integers) {
  vec2 scale = scale_of(codes);
  vec4 weights = fma(four_fractions(codes, first), scale.xxxx, scale.yyyy);
  return integers ? uvec4(ivec4(roundEven(weights))) : as_word(weights);
}

#if NARROW
// Eight 4- or 8-bit numbers as fp16 weights, with fp16 scales. It takes half the instructions, by working on pairs.
uvec4 eight_halves(uvec4 codes) {
  const uint POWER = 0x64006400u;  // Twice 1024, whose mantissa counts ones.
  // Of two 4-bit numbers, the second stays where it is in its byte, and so is 16 times too large.
  f16vec2 unit = W_BITS == 8 ? f16vec2(1.0 / 128) : f16vec2(1.0 / 8, 1.0 / 128);
  f16vec2 start = W_BITS == 8 ? f16vec2(-9) : f16vec2(-129, -9);
  f16vec2 scale = unpackFloat2x16(codes.z);
  uvec4 halves;
  UNROLL for (int i = 0; i < 4; ++i) {
    uint part = bitfieldExtract(codes[W_BITS == 8 ? i / 2 : 0], (W_BITS == 8 ? i % 2 : i / 2) * 16, 16);
    uint numbers = W_BITS == 8 ? (part | part << 8) & 0x00FF00FFu : (part | part << 16) >> (i % 2 * 8) & 0x00F0000Fu;
    precise f16vec2 fractions = fma(unpackFloat2x16(numbers | POWER), unit, start);
    halves[i] = packFloat2x16(fma(fractions, scale.xx, scale.yy));
  }
  return halves;
}
#endif

// As `gather_w`, for packed weights too.
uvec4 gather_weights(int column, int k, bool integers) {
  if (W_BITS == 0) return gather_w(column, k);
  uvec4 words;
  UNROLL for (int i = 0; i < 4; ++i) {
    ivec3 depth = split_depth(k + i);
    bool found = within_depth(k + i) && depth.z < CHANNELS;
    int index = column + (found ? depth.y * w_stride3 + depth.x * w_stride4 + depth.z * w_stride5 : 0);
    uvec4 codes = uvec4(load_numbers(index, 1), load_scale(quotient(index, SCALE_BLOCK)));
    words[i] = found ? four_weights(codes, 0, integers).x : 0u;
  }
  return words;
}

#endif
