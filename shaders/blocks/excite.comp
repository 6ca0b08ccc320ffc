#version 450
#extension GL_GOOGLE_include_directive : require
// The second half of a squeeze-excite block. Every workgroup adds up the hidden layer from its shares (see
// squeeze.glsl) and applies the inner epilogue, and then computes a few of the block's gates from it.
// x is (image, share, unit), w is (unit, channel), and y is (image, channel).
#include "common/epilogue.glsl"
#include "blocks/add_up.glsl"

INPUT(x, 7)
INPUT(w, 8)
SIZE(int, SHARES);
PARAMETER(int, UNITS);
PARAMETER(int, CHANNELS);
PARAMETER(int, QUADS);  // Of channels, in a workgroup.
SIZE(float, MEAN_FACTOR);

const int UNIT_QUADS = DIVIDE_UP(UNITS, 4);
DERIVED int SHARE_ROWS = ADDERS / UNIT_QUADS;
DERIVED int SHARE_TURNS = DIVIDE_UP(SHARES, SHARE_ROWS);
DERIVED int UNIT_ROWS = ADDERS / QUADS, UNIT_TURNS = DIVIDE_UP(UNITS, UNIT_ROWS);

shared vec4 hidden[UNIT_QUADS];

void main() {
  int image = group_index();
  int first_channel = peel(image, DIVIDE_UP(CHANNELS, 4 * QUADS)) * 4 * QUADS;
  int first_unit = thread_index(), channel = first_channel + peel(first_unit, QUADS) * 4;
  int first_share = thread_index(), unit = peel(first_share, UNIT_QUADS) * 4;
  Coordinates gates = at(image, min(channel, CHANNELS - 4));

#define LOAD_SHARE(turn) x_fetch4(x_index(at(image, min(first_share + turn * SHARE_ROWS, SHARES - 1), unit)), min(4, UNITS - unit))
#define LOAD_WEIGHTS(turn) w_fetch4(w_index(at(min(first_unit + turn * UNIT_ROWS, UNITS - 1), gates[5])), 4)
#if GENERIC
#define SHARE LOAD_SHARE
#define WEIGHTS LOAD_WEIGHTS
#else
  uvec4 shares[SHARE_TURNS], weights[UNIT_TURNS];
  UNROLL for (int turn = 0; turn < SHARE_TURNS; ++turn) shares[turn] = LOAD_SHARE(turn);
  UNROLL for (int turn = 0; turn < UNIT_TURNS; ++turn) weights[turn] = LOAD_WEIGHTS(turn);
#define SHARE(turn) shares[turn]
#define WEIGHTS(turn) weights[turn]
#endif
  Operands inner_operands = load_inner_operands(at(image, unit), min(4, UNITS - unit)), operands = load_operands(gates, 4);
  barrier();  // The compiler puts no load off past it.

  vec4 sum = vec4(0);
  UNROLL for (int turn = 0; turn < SHARE_TURNS; ++turn) if (first_share + turn * SHARE_ROWS < SHARES) sum += as_float(SHARE(turn));
  add_up(sum, thread_index(), UNIT_QUADS);
  if (thread_index() < UNIT_QUADS) {
    hidden[thread_index()] = as_float(apply_inner_epilogue(as_word(column_total(thread_index(), UNIT_QUADS) * MEAN_FACTOR), inner_operands));
  }
  barrier();

  sum = vec4(0);
  UNROLL for (int turn = 0; turn < UNIT_TURNS; ++turn) {
    unit = first_unit + turn * UNIT_ROWS;
    if (unit < UNITS) sum += hidden[unit / 4][unit % 4] * as_float(w_unpack4(WEIGHTS(turn)));
  }
  add_up(sum, thread_index(), QUADS);
  if (thread_index() < QUADS && channel < CHANNELS) {
    y_store4(y_index(gates), 4, apply_epilogue(as_word(column_total(thread_index(), QUADS)), operands));
  }
}
