#version 450
#extension GL_GOOGLE_include_directive : require
// The second half of a squeeze-excite block, and the 1x1 convolution that it gates. Every workgroup works out all the
// gates, while its own operands arrive.
#pragma builds matrix bfloat portable emulated
#include "blocks/short_product.glsl"
#include "blocks/excite.glsl"

shared uvec2 shared_gates[QUADS];

// Gates are fractions, so nothing overflows.
uvec2 gated(uvec2 values, uvec2 gates) {
  if (HALF_TYPE == BF16) return narrow(as_word(as_float(widen(values, BF16)) * as_float(widen(gates, BF16))), BF16);
  UNROLL for (int i = 0; i < 2; ++i) values[i] = packFloat2x16(unpackFloat2x16(values[i]) * unpackFloat2x16(gates[i]));
  return values;
}

void main() {
  start_tile(DIVIDE_UP(PIXELS, TILE_PIXELS));
  fetch_excitation(image, 0);
  fetch_x(first_pixel);
  Operands operands[ITEMS];
  UNROLL for (int i = 0; i < ITEMS; ++i) operands[i] = load_last_operands(item_coordinates(i), count_at(item_coordinates(i)));
  barrier();  // The compiler puts no load off past it.

  uvec4 gates = excite();
  if (thread_index() < QUADS) shared_gates[thread_index()] = narrow(gates, HALF_TYPE);
  barrier();
  UNROLL for (int i = 0; i < 2 * TURNS; ++i) {
    int first = quotient(channel_in(i / 2), 4);
    uvec4 vector = x_vectors[i / 2][i % 2];
    x_vectors[i / 2][i % 2] = uvec4(gated(vector.xy, shared_gates[first]), gated(vector.zw, shared_gates[first + 1]));
  }
  share_sums();
  barrier();
  UNROLL for (int i = 0; i < ITEMS; ++i) if (has_item(i)) store_item(i, apply_last_epilogue(total_of(i), operands[i]));
}
