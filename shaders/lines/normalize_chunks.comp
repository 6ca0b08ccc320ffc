#version 450
#extension GL_GOOGLE_include_directive : require
// Normalises one chunk of a line in each team, given the moments of all chunks: see moments.glsl.
#include "lines/moments.glsl"

INPUT(moments, 8)
PARAMETER(float, EPSILON);
SIZE(int, STRANDS);  // Neighbouring lines that are normalised as one.
SIZE(int, PARTS);    // Their chunks in moments.comp, none of which is empty.

Moments load_part(int part) {
  int strand = peel(part, STRANDS), first_line = quotient(remainder(team_index(), LINES), STRANDS) * STRANDS;
  int index = moments_index(at(0, offset_of_team(part * LINES + first_line + strand)));
  vec4 first = moments_float4(index, 4);
  if (FOUR_LINES) return Moments(first, moments_float4(index + 4, 4), moments_float4(index + 8, 4));
  return Moments(vec4(first.x, 0, 0, 0), first.yyyy, vec4(first.z, 0, 0, 0));
}

void add(inout Tally tally, Moments part, bool exists) {
  vec4 count = mix(vec4(0), part.count, bvec4(exists)), spread = mix(vec4(0), part.spread, bvec4(exists));
  precise vec4 deviation = part.mean - tally.pivot, weighted = count * deviation, sum = tally.sum + weighted;
  precise vec4 squares = fma(weighted, deviation, tally.squares + spread);
  tally = Tally(tally.pivot, tally.count + count, sum, squares);
}

Moments line_moments() {
  const int TOGETHER = 4;
  Tally tally;
  for (int next = 0; next < PARTS; next += TOGETHER * TEAM) {
    Moments parts[TOGETHER];
    UNROLL for (int i = 0; i < TOGETHER; ++i) parts[i] = load_part(min(next + i * TEAM + member(), PARTS - 1));
    if (next == 0) tally = start_tally(parts[0].mean);
    UNROLL for (int i = 0; i < TOGETHER; ++i) add(tally, parts[i], next + i * TEAM + member() < PARTS);
  }
  return merge_team(tally);
}

void main() {
  fetch(0);
  fetch_operands(0);
  Moments line = line_moments();
  vec4 scale = inversesqrt(line.spread / line.count + EPSILON);
  EACH_ROUND {
    if (round > 0) fetch(round);
    if (round > 0) fetch_operands(round);
    EACH_TURN emit_unit(round, turn, (as_float(held[turn]) - line.mean) * scale);
  }
}
