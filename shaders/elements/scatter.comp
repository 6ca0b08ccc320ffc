#version 450
#extension GL_GOOGLE_include_directive : require
// Applies updates to rows of `base`. Each result looks up its own updates, so that their order is fixed.
#include "common/epilogue.glsl"
#include "common/extents.glsl"
#include "common/combine.glsl"

INPUT(base, 7)
INPUT(rows, 8)
INPUT(order, 9)  // The updates' positions, sorted by row.
INPUT(updates, 10)
SIZE(int, UPDATES);
PARAMETER(int, HOW);  // Negative to replace.

int update_at(int place) { return int(order_load(order_index(at(0, place)))); }
int row_of(int update) { return int(rows_load(rows_index(at(0, update)))); }

// How many updates are for rows before this one.
int updates_before(int row) {
  int low = 0, high = UPDATES;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (row_of(update_at(middle)) < row) low = middle + 1;
    else high = middle;
  }
  return low;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = unit_coordinates(int(global_index()));
  uvec4 words = base_load4(base_index(c), lanes_at(c));
  int first = updates_before(c[4]), end = updates_before(c[4] + 1);
  for (int place = HOW < 0 ? max(first, end - 1) : first; place < end; ++place) {
    uvec4 update = updates_load4(updates_index(at(update_at(place), c[5])), lanes_at(c));
    words = HOW < 0 ? update : combine(HOW, base_type >= INT32, words, update);
  }
  emit4(c, lanes_at(c), words);
}
