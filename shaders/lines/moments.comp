#version 450
#extension GL_GOOGLE_include_directive : require
// The moments of each chunk of each line: see moments.glsl.
#include "lines/moments.glsl"

void add(inout Tally tally, vec4 values, bvec4 exist) {
  precise vec4 deviation = mix(vec4(0), values - tally.pivot, exist), sum = tally.sum + deviation;
  precise vec4 squares = fma(deviation, deviation, tally.squares);
  tally = Tally(tally.pivot, tally.count + vec4(exist), sum, squares);
}

// The median of this member's first three values, so that no lone outlier becomes its pivot.
vec4 typical_value() {
  vec4 values[3];
  UNROLL for (int turn = 0; turn < 3; ++turn) {
    Coordinates c = locate(unit_at(0, turn));
    values[turn] = x_float4(x_index(c), lanes_at(c));
  }
  vec4 median = max(min(values[0], values[1]), min(max(values[0], values[1]), values[2]));
  return FOUR_LINES ? median : median.xxxx;
}

void main() {
  fetch(0);
  Tally tally = start_tally(typical_value());
  EACH_ROUND {
    if (round > 0) fetch(round);
    EACH_TURN add(tally, as_float(held[turn]), lanes_in_line(unit_at(round, turn)));
  }
  Moments moments = merge_team(tally);
  if (member() != 0 || !team_has_work()) return;
  int index = y_index(at(0, offset_of_team(team_index())));
  if (FOUR_LINES) {
    y_store4(index, 4, as_word(moments.count));
    y_store4(index + 4, 4, as_word(moments.mean));
    y_store4(index + 8, 4, as_word(moments.spread));
  } else {
    y_store4(index, 4, as_word(vec4(moments.count.x, moments.mean.x, moments.spread.x, 0)));
  }
}
