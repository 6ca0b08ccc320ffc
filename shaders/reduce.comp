#version 450
#extension GL_GOOGLE_include_directive : require
// The sum, mean, product or extreme of each line, or of each chunk of it.
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"
#include "lines.glsl"

PARAMETER(20, int, HOW);
PARAMETER(21, int, DIVISOR);
PARAMETER(22, int, CHUNK_STRIDE);  // In y.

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
      total[i] = INTEGERS ? uint(truncated_quotient(int(total[i]), DIVISOR)) : as_word(divide(as_float(total[i]), float(DIVISOR)));
    }
  }
  emit_line(total, operands, chunk() * CHUNK_STRIDE);
}
