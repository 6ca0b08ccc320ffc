#version 450
#extension GL_GOOGLE_include_directive : require
// The sum, mean, product or extreme of each line, or of each chunk of it.
#include "lines/lines.glsl"

OPTIONAL_INPUT(centre, 8)  // One for each line.
PARAMETER(int, HOW);
SIZE(int, DIVISOR);
OPTIONAL_SIZE(int, CHUNK_STRIDE);  // In y.
OPTION(bool, SQUARES, false);  // Elements are squared first,
OPTION(bool, CENTRED, false);  // and before that, have the centre taken away.

const bool INTEGERS = x_type >= INT32;

void main() {
  Operands operands = load_line_operands();
  vec4 centre = vec4(0);
  if (CENTRED) centre = centre_float4(centre_index(locate(0)), result_lanes());
  uvec4 total = neutral(HOW, INTEGERS);
  EACH_ROUND {
    fetch(round);
    EACH_TURN {
      vec4 deviation = as_float(held[turn]) - centre;
      if (SQUARES) held[turn] = as_word(deviation * deviation);
      accumulate(HOW, INTEGERS, total, held[turn], unit_at(round, turn));
    }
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
