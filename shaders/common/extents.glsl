// Six axes of work, in which each unit is LANES elements of the last.
#ifndef COMMON_EXTENTS_GLSL
#define COMMON_EXTENTS_GLSL
#include "common/tensor.glsl"

SIZE(int, EXTENT0);
SIZE(int, EXTENT1);
SIZE(int, EXTENT2);
SIZE(int, EXTENT3);
SIZE(int, EXTENT4);
SIZE(int, EXTENT5);
SIZE(int, LANES);  // 1 or 4.
SIZE(uint, WORK_ITEMS);

int units_along(int axis) {
  if (axis == 5) return DIVIDE_UP(EXTENT5, LANES);
  return axis == 4 ? EXTENT4 : axis == 3 ? EXTENT3 : axis == 2 ? EXTENT2 : axis == 1 ? EXTENT1 : EXTENT0;
}

// The first element of a unit, counting in row-major order.
Coordinates unit_coordinates(int unit) {
  Coordinates c;
  UNROLL for (int axis = 5; axis > 0; --axis) c[axis] = peel(unit, units_along(axis));
  c[0] = unit;
  c[5] *= LANES;
  return c;
}

int lanes_at(Coordinates c) { return EXTENT5 % LANES == 0 ? LANES : min(LANES, EXTENT5 - c[5]); }

#endif
