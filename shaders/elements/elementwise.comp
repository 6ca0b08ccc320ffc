#version 450
#extension GL_GOOGLE_include_directive : require
// An element-wise expression over strided tensors. With an empty expression it is the copy kernel.
// A thread takes TURNS units, spread evenly along one axis, and has all their loads in flight together.
#include "common/epilogue.glsl"
#include "common/extents.glsl"

INPUT(x, 7)
OPTION(int, TURNS, 1);
OPTION(int, TURN_AXIS, 0);

// In units, from one turn to the next.
int span(int axis) { return axis == TURN_AXIS ? DIVIDE_UP(units_along(axis), TURNS) : units_along(axis); }
bool is_inside(Coordinates first, int turn) {
  return units_along(TURN_AXIS) % TURNS == 0 || first[TURN_AXIS] + turn * span(TURN_AXIS) < units_along(TURN_AXIS);
}

// A turn past the end repeats the first, so that loads need no branch.
Coordinates locate(Coordinates first, int turn) {
  if (is_inside(first, turn)) first[TURN_AXIS] += turn * span(TURN_AXIS);
  first[5] *= LANES;
  return first;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates first;
  int index = int(global_index());
  UNROLL for (int axis = 5; axis > 0; --axis) first[axis] = peel(index, span(axis));
  first[0] = index;

  uvec4 fetched[TURNS];
  Operands operands[TURNS];
  UNROLL for (int turn = 0; turn < TURNS; ++turn) {
    Coordinates c = locate(first, turn);
    fetched[turn] = x_fetch4(x_index(c), lanes_at(c));
    operands[turn] = load_operands(c, lanes_at(c));
  }
  UNROLL for (int turn = 0; turn < TURNS; ++turn) {
    Coordinates c = locate(first, turn);
    uvec4 results = apply_epilogue(x_unpack4(fetched[turn]), operands[turn]);
    if (is_inside(first, turn)) y_store4(y_index(c), lanes_at(c), results);
  }
}
