// Six axes of work, in which each unit is LANES elements of the last.
PARAMETER(0, int, EXTENT0);
PARAMETER(1, int, EXTENT1);
PARAMETER(2, int, EXTENT2);
PARAMETER(3, int, EXTENT3);
PARAMETER(4, int, EXTENT4);
PARAMETER(5, int, EXTENT5);
PARAMETER(6, int, LANES);  // 1 or 4.
PARAMETER(7, uint, WORK_ITEMS);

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
