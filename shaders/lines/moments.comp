#version 450
#extension GL_GOOGLE_include_directive : require
// The moments of each chunk of each line: see moments.glsl.
#include "lines/moments.glsl"

void add(inout Tally tally, vec4 values, bvec4 exist) {
  precise vec4 deviation = mix(vec4(0), values - tally.pivot, exist), sum = tally.sum + deviation;
  precise vec4 squares = fma(deviation, deviation, tally.squares);
  tally = Tally(tally.pivot, tally.count + vec4(exist), sum, squares);
}

// Sums about a far pivot lose digits, as do long ones. So this moves the pivot to the mean, and takes the squares out.
vec4 settle(inout Tally tally) {
  precise vec4 pivot = tally.pivot, sum = tally.sum, squares = tally.squares;
  if (SUBTRACT_MEAN) {
    pivot += tally.sum / max(tally.count, as_variable(1.0));
    precise vec4 moved = pivot - tally.pivot;
    sum = fma(-moved, tally.count, tally.sum);
    squares = fma(-moved, tally.sum + sum, squares);
  }
  tally = Tally(pivot, tally.count, sum, vec4(0));
  return squares;
}

// It counts units, since the generic build has other rounds.
bool is_time_to_settle(int round, int turn) {
  const int UNITS_APART = 16;
  return round > 0 && remainder(round * TURNS + turn, UNITS_APART) == 0 && uint(unit_at(round, turn)) < uint(UNITS);
}

void main() {
  fetch(0);
  Tally tally = start_tally(as_float(FOUR_LINES ? held[0] : held[0].xxxx));
  precise vec4 settled = vec4(0);
  EACH_ROUND {
    if (round > 0) fetch(round);
    EACH_TURN {
      if (is_time_to_settle(round, turn)) settled += settle(tally);
      add(tally, as_float(held[turn]), lanes_in_line(unit_at(round, turn)));
    }
  }
  settled += tally.squares;
  tally.squares = settled;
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
