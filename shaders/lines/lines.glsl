// Kernels that fold lines of x. A team of threads shares each line, and reads it in rounds of TURNS units a member.
// All of a round's loads are in flight together, and a line of one round stays in registers.
// A unit's lanes are neighbours in the line if the last axis is one of its axes. Otherwise they are of four lines.
#ifndef LINES_LINES_GLSL
#define LINES_LINES_GLSL
#include "common/epilogue.glsl"
#include "common/extents.glsl"
#include "common/combine.glsl"

#if NARROW
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

INPUT(x, 7)
PARAMETER(int, LINE_AXES);  // One bit an axis.
SIZE(int, LINES);
SIZE(int, UNITS);  // In a line.
SIZE(int, TEAM);
PARAMETER(int, TURNS);
SIZE(int, ROUNDS);
PARAMETER(bool, INTERLEAVED);  // Adjacent memory belongs to adjacent lines.
PARAMETER(int, SUBGROUP);  // 1 if shuffles aren't to be used.

const bool ACROSS = (LINE_AXES & 32) == 0;
DERIVED bool FOUR_LINES = ACROSS ? LANES > 1 : false;
#if GENERIC
SIZE(int, TEAMS);  // In a workgroup of the specialised build. One of this build does the work of several.
#else
const int TEAMS = THREADS / TEAM;
#endif
// Adjacent threads take adjacent memory, so members of a team are this far apart.
DERIVED int SPACING = INTERLEAVED ? TEAMS : 1;
DERIVED int NEAR = SUBGROUP >= TEAM * SPACING ? TEAM : SUBGROUP > SPACING ? SUBGROUP / SPACING : 1;  // In one subgroup.

int seat() {
#if NARROW
  if (SUBGROUP > 1) return int(gl_SubgroupID) * SUBGROUP + int(gl_SubgroupInvocationID);
#endif
  return thread_index();
}

int member() { return remainder(quotient(seat(), SPACING), TEAM); }
#if GENERIC
int team_index() {
  int place = seat(), within = peel(place, TEAM * TEAMS);
  return group_index() * quotient(THREADS, TEAM) + place * TEAMS + (INTERLEAVED ? remainder(within, TEAMS) : quotient(within, TEAM));
}
#else
int team_index() { return group_index() * TEAMS + (INTERLEAVED ? remainder(seat(), TEAMS) : quotient(seat(), TEAM)); }
#endif
// Spare teams repeat others' work, since every thread must reach each barrier.
bool team_has_work() { return uint(team_index()) < WORK_ITEMS; }
// There are more teams than lines if each takes only a chunk of one.
int chunk() { return WORK_ITEMS == uint(LINES) ? 0 : quotient(team_index(), LINES); }
int unit_at(int round, int turn) { return ((chunk() * ROUNDS + round) * TURNS + turn) * TEAM + member(); }

// Lines and units past the end wrap around, so that loads need no branch.
Coordinates locate(int unit) {
  int line = team_index();
  Coordinates c;
  UNROLL for (int axis = 5; axis >= 0; --axis) {
    c[axis] = ((LINE_AXES >> axis) & 1) != 0 ? peel(unit, units_along(axis)) : peel(line, units_along(axis));
  }
  c[5] *= LANES;
  return c;
}

uvec4 held[TURNS];

void fetch(int round) {
  UNROLL for (int turn = 0; turn < TURNS; ++turn) {
    Coordinates c = locate(unit_at(round, turn));
    held[turn] = x_load4(x_index(c), lanes_at(c));
  }
}

void fetch_again(int round) { if (ROUNDS > 1) fetch(round); }

#define EACH_ROUND for (int round = 0; round < ROUNDS; ++round)
#define EACH_TURN UNROLL for (int turn = 0; turn < TURNS; ++turn)

bvec4 lanes_in_line(int unit) {
  return lessThan(ivec4(0, 1, 2, 3), ivec4(uint(unit) >= uint(UNITS) ? 0 : ACROSS ? LANES : lanes_at(locate(unit))));
}

// Folds into `total` the lanes of `words` that are part of the line.
void accumulate(int how, bool integers, inout uvec4 total, uvec4 words, int unit) {
  total = combine(how, integers, total, mix(neutral(how, integers), words, lanes_in_line(unit)));
}

uvec4 combine_near(int how, bool integers, uvec4 words) {
  if (!FOUR_LINES) words = words.xxxx;
#if NARROW
  UNROLL for (int distance = SPACING; distance < NEAR * SPACING; distance *= 2) {
    uvec4 other = uvec4(subgroupShuffleXor(words.x, distance));
    if (FOUR_LINES) other.yzw = subgroupShuffleXor(words.yzw, distance);
    words = combine(how, integers, words, other);
  }
#endif
  return words;
}

shared uvec4 partial[AT_MOST(TEAM > NEAR ? THREADS : 1, THREADS)];

// Gives every member the whole line's total.
uvec4 combine_team(int how, bool integers, uvec4 total) {
  if (!ACROSS && LANES > 1) {
    total = combine(how, integers, total, total.zwxy);
    total = combine(how, integers, total, total.yxwz);
  }
  total = combine_near(how, integers, total);
  if (TEAM == NEAR) return total;
  partial[seat()] = total;
  barrier();
  total = neutral(how, integers);
  for (int i = remainder(member(), NEAR); i < TEAM / NEAR; i += NEAR) {
    total = combine(how, integers, total, partial[seat() + (i * NEAR - member()) * SPACING]);
  }
  barrier();
  return combine_near(how, integers, total);
}

// For kernels with one result a line. Call it first, so that these loads overlap the line's.
int result_lanes() { return ACROSS ? lanes_at(locate(0)) : 1; }
Operands load_line_operands() { return load_operands(locate(0), result_lanes()); }

void emit_line(uvec4 result, Operands operands, int offset) {
  if (member() != 0 || !team_has_work()) return;
  y_store4(y_index(locate(0)) + offset, result_lanes(), apply_epilogue(result, operands));
}

// For kernels with one result an element.
Operands held_operands[TURNS];

void fetch_operands(int round) {
  EACH_TURN {
    Coordinates c = locate(unit_at(round, turn));
    held_operands[turn] = load_operands(c, lanes_at(c));
  }
}

void emit_unit(int round, int turn, vec4 results) {
  int unit = unit_at(round, turn);
  Coordinates c = locate(unit);
  if (uint(unit) < uint(UNITS) && team_has_work()) {
    y_store4(y_index(c), lanes_at(c), apply_epilogue(as_word(results), held_operands[turn]));
  }
}

#endif
