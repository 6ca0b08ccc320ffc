// The mean and spread of lines that are too long for one workgroup. moments.comp finds those of each chunk, and every
// team of normalize_chunks.comp merges its line's. So x is read once for them, and yet a large mean costs no accuracy.
#ifndef LINES_MOMENTS_GLSL
#define LINES_MOMENTS_GLSL
#include "lines/lines.glsl"

PARAMETER(bool, SUBTRACT_MEAN);

// The spread is the sum of squared deviations from the mean.
struct Moments { vec4 count, mean, spread; };
// In memory they are one vector, or three if they are of four lines. They lie in the order of their teams.
int offset_of_team(int team) { return team * (FOUR_LINES ? 12 : 4); }

// One member's sums, which are taken about a pivot among its values.
struct Tally { vec4 pivot, count, sum, squares; };

Tally start_tally(vec4 pivot) { return Tally(SUBTRACT_MEAN ? pivot : vec4(0), vec4(0), vec4(0), vec4(0)); }

vec4 team_sum(vec4 values) { return as_float(combine_team(SUM, false, as_word(values))); }

Moments merge_team(Tally tally) {
  bvec4 exists = greaterThan(tally.count, vec4(0));
  vec4 count = team_sum(tally.count);
  if (!SUBTRACT_MEAN) return Moments(count, vec4(0), team_sum(tally.squares));
  precise vec4 shift = tally.sum / max(tally.count, as_variable(1.0)), own_mean = mix(vec4(0), tally.pivot + shift, exists);
  precise vec4 weighted = own_mean * tally.count;
  precise vec4 mean = team_sum(weighted) / max(count, as_variable(1.0)), apart = own_mean - mean;
  precise vec4 spread = abs(tally.squares - tally.sum * shift) + tally.count * apart * apart;
  return Moments(count, mean, team_sum(spread));
}

#endif
