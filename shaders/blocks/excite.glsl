// The second half of a squeeze-excite block. A workgroup adds up the hidden layer from its shares (see squeeze.glsl) and
// applies the inner epilogue, and then computes 4 * QUADS of the block's gates from it, with the middle one.
// `shares` is (image, share, unit), and `exciter` is (unit, channel).
//
// Gives: `fetch_excitation`, and `excite`, which leaves four gates in each of the first QUADS threads.
#ifndef BLOCKS_EXCITE_GLSL
#define BLOCKS_EXCITE_GLSL
#include "blocks/add_up.glsl"
#include "blocks/middle_epilogue.glsl"

INPUT(shares, 9)
INPUT(exciter, 10)
SIZE(int, SHARES);
PARAMETER(int, UNITS);
PARAMETER(int, GATES);
PARAMETER(int, QUADS);
SIZE(float, MEAN_FACTOR);

const int UNIT_QUADS = DIVIDE_UP(UNITS, 4);
DERIVED int SHARE_ROWS = ADDERS / UNIT_QUADS;
DERIVED int SHARE_TURNS = DIVIDE_UP(SHARES, SHARE_ROWS);
DERIVED int UNIT_ROWS = ADDERS / QUADS, UNIT_TURNS = DIVIDE_UP(UNITS, UNIT_ROWS);

shared float hidden[4 * UNIT_QUADS];

// A thread adds up four units from its first share on, and then four gates from its first unit on.
int own_image, own_units, first_share, own_gates, first_unit;
Operands hidden_operands, gate_operands;

uvec4 load_share(int turn) {
  return shares_fetch4(shares_index(at(own_image, min(first_share + turn * SHARE_ROWS, SHARES - 1), own_units)), min(4, UNITS - own_units));
}
uvec4 load_exciter(int turn) { return exciter_fetch4(exciter_index(at(min(first_unit + turn * UNIT_ROWS, UNITS - 1), own_gates)), 4); }

#if GENERIC
#define SHARE load_share
#define EXCITER load_exciter
#else
uvec4 fetched_shares[SHARE_TURNS], fetched_exciter[UNIT_TURNS];
#define SHARE(turn) fetched_shares[turn]
#define EXCITER(turn) fetched_exciter[turn]
#endif

void fetch_excitation(int image, int first_gate) {
  own_image = image;
  first_unit = first_share = thread_index();
  own_gates = min(first_gate + peel(first_unit, QUADS) * 4, GATES - 4);
  own_units = peel(first_share, UNIT_QUADS) * 4;
#if !GENERIC
  UNROLL for (int turn = 0; turn < SHARE_TURNS; ++turn) SHARE(turn) = load_share(turn);
  UNROLL for (int turn = 0; turn < UNIT_TURNS; ++turn) EXCITER(turn) = load_exciter(turn);
#endif
  hidden_operands = load_inner_operands(at(image, own_units), min(4, UNITS - own_units));
  gate_operands = load_middle_operands(at(image, own_gates), 4);
}

uvec4 excite() {
  vec4 sum = vec4(0);
  UNROLL for (int turn = 0; turn < SHARE_TURNS; ++turn) if (first_share + turn * SHARE_ROWS < SHARES) sum += as_float(SHARE(turn));
  add_up(sum, thread_index(), UNIT_QUADS);
  if (thread_index() < UNIT_QUADS) {
    uvec4 units = apply_inner_epilogue(as_word(column_total(thread_index(), UNIT_QUADS) * MEAN_FACTOR), hidden_operands);
    UNROLL for (int i = 0; i < 4; ++i) hidden[4 * thread_index() + i] = as_float(units[i]);
  }
  barrier();

  sum = vec4(0);
  UNROLL for (int turn = 0; turn < UNIT_TURNS; ++turn) {
    int unit = first_unit + turn * UNIT_ROWS;
    vec4 next = fma(vec4(hidden[min(unit, UNITS - 1)]), as_float(exciter_unpack4(EXCITER(turn))), sum);
    sum = mix(sum, next, bvec4((turn + 1) * UNIT_ROWS <= UNITS || unit < UNITS));  // Behind a branch, loads would not overlap.
  }
  add_up(sum, thread_index(), QUADS);
  if (thread_index() >= QUADS) return uvec4(0u);
  return apply_middle_epilogue(as_word(column_total(thread_index(), QUADS)), gate_operands);
}

#endif
