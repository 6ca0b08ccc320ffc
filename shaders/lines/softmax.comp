#version 450
#extension GL_GOOGLE_include_directive : require
// Softmax of each line. Exponents are taken from the line's maximum, so that none overflows.
#include "lines/lines.glsl"

void main() {
  if (ROUNDS == 1) fetch_operands(0);
  uvec4 largest = neutral(LARGEST, false);
  EACH_ROUND {
    fetch(round);
    EACH_TURN accumulate(LARGEST, false, largest, held[turn], unit_at(round, turn));
  }
  vec4 peak = as_float(combine_team(LARGEST, false, largest));

  uvec4 sum = uvec4(0);
  EACH_ROUND {
    fetch_again(round);
    EACH_TURN accumulate(SUM, false, sum, as_word(exp(as_float(held[turn]) - peak)), unit_at(round, turn));
  }
  vec4 scale = 1.0 / as_float(combine_team(SUM, false, sum));

  EACH_ROUND {
    fetch_again(round);
    if (ROUNDS > 1) fetch_operands(round);
    EACH_TURN emit_unit(round, turn, exp(as_float(held[turn]) - peak) * scale);
  }
}
