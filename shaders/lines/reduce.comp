#version 450
#extension GL_GOOGLE_include_directive : require
// The sum, mean, product or extreme of each line, or of each chunk of it.
#include "lines/lines.glsl"

PARAMETER(int, HOW);
SIZE(int, DIVISOR);
OPTIONAL_SIZE(int, CHUNK_STRIDE);  // In y.

const bool INTEGERS = x_type >= INT32;

void main() {
  Operands operands = load_line_operands();
  uvec4 total = neutral(HOW, INTEGERS);
  EACH_ROUND {
    fetch(round);
    EACH_TURN accumulate(HOW, INTEGERS, total, held[turn], unit_at(round, turn));
  }
  total = combine_team(HOW, INTEGERS, total);
  if (DIVISOR != 1) {
    UNROLL for (int i = 0; i < 4; ++i) {
      if (INTEGERS) total[i] = uint(truncated_quotient(int(total[i]), DIVISOR));
      else total[i] = as_word(divide(as_float(total[i]), as_variable(float(DIVISOR))));
    }
  }
  emit_line(total, operands, chunk() * CHUNK_STRIDE);
}
