#version 450
#extension GL_GOOGLE_include_directive : require
// Reads x at positions that `indices` gives along one axis. x is bound with no stride along that axis.
// With four lanes, they share an index.
#include "common/epilogue.glsl"
#include "common/extents.glsl"

INPUT(x, 7)
INPUT(indices, 8)
SIZE(uint, AXIS_EXTENT);
SIZE(int, AXIS_STRIDE);

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = unit_coordinates(int(global_index()));
  uint index = indices_load(indices_index(c));
  uvec4 words = uvec4(0);
  if (index < AXIS_EXTENT) words = x_load4(x_index(c) + int(index) * AXIS_STRIDE, lanes_at(c));
  emit4(c, lanes_at(c), words);
}
