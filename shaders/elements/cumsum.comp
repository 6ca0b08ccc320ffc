#version 450
#extension GL_GOOGLE_include_directive : require
// Running sums along the last axis. Each thread takes one stretch of a line, starting from the sums of those before it.
// The last extent counts a line's stretches, and divides THREADS.
#include "common/epilogue.glsl"
#include "common/extents.glsl"
#include "common/combine.glsl"

INPUT(x, 7)
SIZE(int, LENGTH);
PARAMETER(bool, EXCLUSIVE);

DERIVED int STRETCH = DIVIDE_UP(LENGTH, EXTENT5);
const bool INTEGERS = x_type >= INT32;

shared uint stretch_sums[THREADS];

void main() {
  Coordinates c = unit_coordinates(int(global_index()));
  int stretch = c[5];
  int first = stretch * STRETCH, end = global_index() < WORK_ITEMS ? min(first + STRETCH, LENGTH) : 0;
  uint sum = 0u;
  if (EXTENT5 > 1) {
    for (c[5] = first; c[5] < end; ++c[5]) sum = combine(SUM, INTEGERS, sum, x_load(x_index(c)));
    stretch_sums[thread_index()] = sum;
    barrier();
    sum = 0u;
    for (int i = stretch; i > 0; --i) sum = combine(SUM, INTEGERS, sum, stretch_sums[thread_index() - i]);
  }
  for (c[5] = first; c[5] < end; ++c[5]) {
    uint next = combine(SUM, INTEGERS, sum, x_load(x_index(c)));
    emit(c, EXCLUSIVE ? sum : next);
    sum = next;
  }
}
