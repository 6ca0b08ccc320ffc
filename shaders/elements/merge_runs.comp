#version 450
#extension GL_GOOGLE_include_directive : require
// One pass of a merge sort of positions along x's last axis, best value first. It merges FAN runs at a time, and keeps
// only each result's head. A thread places one position, by counting those that go before it in each run.
// The last extent counts the positions in a line of `runs`.
#include "common/extents.glsl"
#include "common/combine.glsl"

OUTPUT(y, 1)
INPUT(x, 2)
INPUT(runs, 3)
PARAMETER(bool, FIRST_PASS);  // Each position is a run of its own.
PARAMETER(bool, WANT_LARGEST);
SIZE(int, RUN_LENGTH);  // The last run may be shorter.
PARAMETER(int, FAN);
SIZE(int, MERGED_LENGTH);

// The merit and the position at a place in `runs`.
ivec2 entry(Coordinates c, int place) {
  c[5] = place;
  if (!FIRST_PASS) c[5] = int(runs_load(runs_index(c)));
  return ivec2(merit(x_load(x_index(c)), x_type, WANT_LARGEST), c[5]);
}

bool goes_before(ivec2 a, ivec2 b) { return a.x > b.x || (a.x == b.x && a.y < b.y); }

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = unit_coordinates(int(global_index()));
  ivec2 mine = entry(c, c[5]);
  int merged = quotient(quotient(c[5], RUN_LENGTH), FAN);
  int end_run = min((merged + 1) * FAN, DIVIDE_UP(EXTENT5, RUN_LENGTH));
  int rank = 0;
  for (int run = merged * FAN; run < end_run; ++run) {
    if (FIRST_PASS) {
      rank += int(goes_before(entry(c, run), mine));
      continue;
    }
    int low = run * RUN_LENGTH, high = min(low + RUN_LENGTH, EXTENT5);
    while (low < high) {
      int middle = low + (high - low) / 2;
      if (goes_before(entry(c, middle), mine)) low = middle + 1;
      else high = middle;
    }
    rank += low - run * RUN_LENGTH;
  }
  c[5] = merged * MERGED_LENGTH + rank;
  if (rank < MERGED_LENGTH) y_store(y_index(c), uint(mine.y));
}
