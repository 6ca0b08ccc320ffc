// Where the sums of quads_loop.glsl lie. An item is four neighbouring columns of one row, which one lane holds.
//
// Gives: `column_of_line`, `item_position` and `own_sums`; for split-K, `share_sums` and `total_of`.
#ifndef GEMM_QUADS_ITEMS_GLSL
#define GEMM_QUADS_ITEMS_GLSL
#include "gemm/vectors.glsl"
#include "gemm/quads_subgroups.glsl"

PARAMETER(int, PASS_ITEMS);  // With split-K: how many of a lane's items fit in shared memory at once.

const int ROW_ITEMS = PART_N;
const int ITEMS = 2 * PART_M * ROW_ITEMS;
const int RUN = SPLIT_K > 1 ? 1 : 2 - ROW_ITEMS % 2;  // Items that are stored as one: a pair, if they pair up.
const int SHARERS = THREADS / SPLIT_K;

// Columns are dealt to a fragment's lines in the order that makes each lane's sums neighbours.
int column_of_line(int line) {
  int low = peel(line, 2), owner = peel(line, 4), high = peel(line, 2), in_run = peel(line, RUN);
  return ((line * 4 + owner) * RUN + in_run) * 4 + high * 2 + low;
}

ivec2 item_position(int item) {
  int in_run = peel(item, RUN), run = peel(item, ROW_ITEMS / RUN);
  return ivec2((part.x * 2 * PART_M + item) * 8 + quad, part.y * PART_N * 16 + ((run * 4 + quad_lane) * RUN + in_run) * 4);
}

uvec4 own_sums(int item) {
  int line = item / ROW_ITEMS, sum = line / 2 * ROW_ITEMS + item % ROW_ITEMS, first = line % 2 * 4;
  return uvec4(SUM_WORD(sums[sum][first]), SUM_WORD(sums[sum][first + 1]), SUM_WORD(sums[sum][first + 2]), SUM_WORD(sums[sum][first + 3]));
}

// With split-K, the i-th item that this thread finishes in a pass.
int nth_item(int pass, int i) { return pass * PASS_ITEMS + i * SPLIT_K + part.z; }

bool has_item(int pass, int i) { return i * SPLIT_K + part.z < PASS_ITEMS && nth_item(pass, i) < ITEMS; }

int sharer() { return (part.y * SUBGROUPS_M + part.x) * 32 + lane; }

void share_sums(int pass) {
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    if (item / PASS_ITEMS == pass) staging[item % PASS_ITEMS * THREADS + part.z * SHARERS + sharer()] = own_sums(item);
  }
  barrier();
}

// Of this thread's i-th item in the pass that was shared last.
uvec4 total_of(int i) {
  int first = (i * SPLIT_K + part.z) * THREADS + sharer();
  uvec4 total = staging[first];
  UNROLL for (int k = 1; k < SPLIT_K; ++k) total = add_sums(total, staging[first + k * SHARERS]);
  return total;
}

#endif
