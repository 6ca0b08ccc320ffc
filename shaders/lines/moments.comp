#version 450
#extension GL_GOOGLE_include_directive : require
// What normalising a line needs, if the line is too long for one workgroup. The first dispatch gives each chunk's mean,
// its squared deviations from that, and its count. The second merges those into the line's mean and scale.
// So x is read once, and yet a large mean costs no accuracy.
#include "lines/lines.glsl"

PARAMETER(bool, MERGES);
PARAMETER(bool, SUBTRACT_MEAN);
PARAMETER(float, EPSILON);
SIZE(int, CHUNK_STRIDE);  // In y.
SIZE(int, X_PLANE);       // From one kind of statistic to the next.
SIZE(int, Y_PLANE);

const int SPREADS = 1, COUNTS = 2;

vec4 statistic(int plane, int unit) {
  Coordinates c = locate(unit);
  return x_float4(x_index(c) + plane * X_PLANE, lanes_at(c));
}

vec4 count_of(int unit) { return MERGES ? statistic(COUNTS, unit) : vec4(1); }

void main() {
  uvec4 counts = uvec4(0), sums = uvec4(0), squares = uvec4(0);
  EACH_ROUND {
    fetch(round);
    EACH_TURN {
      int unit = unit_at(round, turn);
      accumulate(SUM, false, counts, as_word(count_of(unit)), unit);
      accumulate(SUM, false, sums, as_word(count_of(unit) * as_float(held[turn])), unit);
    }
  }
  float count = as_variable(as_float(combine_team(SUM, false, counts).x));
  vec4 mean = vec4(0);
  if (SUBTRACT_MEAN) mean = as_float(combine_team(SUM, false, sums)) / max(count, 1.0);
  EACH_ROUND {
    fetch_again(round);
    EACH_TURN {
      int unit = unit_at(round, turn);
      vec4 deviation = as_float(held[turn]) - mean, spread = count_of(unit) * deviation * deviation;
      accumulate(SUM, false, squares, as_word(MERGES ? spread + statistic(SPREADS, unit) : spread), unit);
    }
  }
  vec4 spread = as_float(combine_team(SUM, false, squares));

  Operands none;
  int first = chunk() * CHUNK_STRIDE;
  emit_line(as_word(mean), none, first);
  emit_line(as_word(MERGES ? inversesqrt(spread / count + EPSILON) : spread), none, first + SPREADS * Y_PLANE);
  if (!MERGES) emit_line(as_word(vec4(count)), none, first + COUNTS * Y_PLANE);
}
