#version 450
#extension GL_GOOGLE_include_directive : require
// Gives each line zero mean and unit variance. The variance is taken about the mean, so a large mean costs no accuracy.
#include "lines/lines.glsl"

PARAMETER(bool, SUBTRACT_MEAN);
PARAMETER(float, EPSILON);
SIZE(float, LENGTH);

vec4 line_mean() {
  uvec4 sum = uvec4(0);
  EACH_ROUND {
    fetch_again(round);
    EACH_TURN accumulate(SUM, false, sum, held[turn], unit_at(round, turn));
  }
  return as_float(combine_team(SUM, false, sum)) / as_variable(LENGTH);
}

vec4 line_variance(vec4 mean) {
  uvec4 squares = uvec4(0);
  EACH_ROUND {
    fetch_again(round);
    EACH_TURN {
      vec4 deviation = as_float(held[turn]) - mean;
      accumulate(SUM, false, squares, as_word(deviation * deviation), unit_at(round, turn));
    }
  }
  return as_float(combine_team(SUM, false, squares)) / as_variable(LENGTH);
}

void main() {
  if (ROUNDS == 1) {
    fetch(0);
    fetch_operands(0);
  }
  vec4 mean = vec4(0);
  if (SUBTRACT_MEAN) mean = line_mean();
  vec4 scale = inversesqrt(line_variance(mean) + EPSILON);
  EACH_ROUND {
    fetch_again(round);
    if (ROUNDS > 1) fetch_operands(round);
    EACH_TURN emit_unit(round, turn, (as_float(held[turn]) - mean) * scale);
  }
}
