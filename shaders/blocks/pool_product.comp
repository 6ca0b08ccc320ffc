#version 450
#extension GL_GOOGLE_include_directive : require
// A max pool and the 1x1 convolution after it. Every window has a pixel of x, so a tap outside can repeat the nearest.
#pragma builds matrix bfloat portable emulated
#include "blocks/short_product.glsl"

uvec4 taps[TURNS][2][TAPS];

uint larger_pair(uint a, uint b) {
  if (HALF_TYPE == FP16) return packFloat2x16(max(unpackFloat2x16(a), unpackFloat2x16(b)));
  uvec4 both = widen(uvec2(a, b), BF16);
  uvec2 words = as_word(max(as_float(both.xy), as_float(both.zw)));
  return words.x >> 16 | words.y;
}

// max() may drop a NaN, so those are noted apart: only a NaN's size carries into its sign when this is added.
uvec4 largest_of(uvec4 vectors[TAPS]) {
  const uint SIZES = 0x7FFF7FFFu, CARRIES_IF_NAN = HALF_TYPE == FP16 ? 0x03FF03FFu : 0x007F007Fu;
  uvec4 largest = vectors[0], carries = uvec4(0u);
  UNROLL for (int tap = 0; tap < TAPS; ++tap) {
    carries |= (vectors[tap] & SIZES) + CARRIES_IF_NAN;
    UNROLL for (int i = 0; i < 4; ++i) largest[i] = larger_pair(largest[i], vectors[tap][i]);
  }
  return largest | ((carries & ~SIZES) >> 15) * 0x7FFFu;
}

void main() {
  start_tile(DIVIDE_UP(PIXELS, TILE_PIXELS));
  UNROLL for (int i = 0; i < 2 * TURNS; ++i) {
    ivec2 corner = window_corner(position_of(first_pixel + upper_line + i % 2 * 8));
    UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      taps[i / 2][i % 2][tap] = load_x(clamp(corner + ivec2(tap % KERNEL_W, tap / KERNEL_W), ivec2(0), ivec2(IN_W - 1, IN_H - 1)), i / 2);
    }
  }
  Operands operands[ITEMS];
  UNROLL for (int i = 0; i < ITEMS; ++i) operands[i] = load_operands(item_coordinates(i), count_at(item_coordinates(i)));
  barrier();  // The compiler puts no load off past it.

  UNROLL for (int i = 0; i < 2 * TURNS; ++i) x_vectors[i / 2][i % 2] = largest_of(taps[i / 2][i % 2]);
  share_sums();
  barrier();
  UNROLL for (int i = 0; i < ITEMS; ++i) if (has_item(i)) store_item(i, apply_epilogue(total_of(i), operands[i]));
}
