#version 450
#extension GL_GOOGLE_include_directive : require
// The position of each line's first extreme: one pass finds the extreme, and the next where it is.
#include "lines/lines.glsl"

PARAMETER(bool, WANT_LARGEST);

uvec4 merits(uvec4 words) {
  UNROLL for (int lane = 0; lane < 4; ++lane) words[lane] = uint(merit(words[lane], x_type, WANT_LARGEST));
  return words;
}

void main() {
  Operands operands = load_line_operands();
  uvec4 best = neutral(LARGEST, true);
  EACH_ROUND {
    fetch(round);
    EACH_TURN accumulate(LARGEST, true, best, merits(held[turn]), unit_at(round, turn));
  }
  best = combine_team(LARGEST, true, best);

  uvec4 first = neutral(SMALLEST, true);
  EACH_ROUND {
    fetch_again(round);
    EACH_TURN {
      int unit = unit_at(round, turn);
      uvec4 positions = ACROSS ? uvec4(unit) : uvec4(unit * LANES) + uvec4(0, 1, 2, 3);
      accumulate(SMALLEST, true, first, mix(neutral(SMALLEST, true), positions, equal(merits(held[turn]), best)), unit);
    }
  }
  emit_line(combine_team(SMALLEST, true, first), operands, 0);
}
