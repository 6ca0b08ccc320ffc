#version 450
#extension GL_GOOGLE_include_directive : require
// An element-wise expression over strided tensors. With an empty expression it is the copy kernel.
#include "common/epilogue.glsl"

INPUT(x, 7)
SIZE(int, EXTENT0);
SIZE(int, EXTENT1);
SIZE(int, EXTENT2);
SIZE(int, EXTENT3);
SIZE(int, EXTENT4);
SIZE(int, EXTENT5);
SIZE(int, LANES);  // Elements a thread: 1 or 4.
SIZE(uint, WORK_ITEMS);

void main() {
  if (global_index() >= WORK_ITEMS) return;
  int index = int(global_index());
  Coordinates c;
  c[5] = peel(index, DIVIDE_UP(EXTENT5, LANES)) * LANES;
  c[4] = peel(index, EXTENT4);
  c[3] = peel(index, EXTENT3);
  c[2] = peel(index, EXTENT2);
  c[1] = peel(index, EXTENT1);
  c[0] = index;
  int count = EXTENT5 % LANES == 0 ? LANES : min(LANES, EXTENT5 - c[5]);
  emit4(c, count, x_load4(x_index(c), count));
}
