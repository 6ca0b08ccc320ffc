// The loads of quads_loop.glsl. A slice is 64 bytes of the depth. A subgroup loads a slice of a block with two loads a
// lane, and that is two fragments: the slice's first and second half. Loads wait in slots until they are used.
//
// Gives: `fetch` to fill a slot, `x_fragment` and `w_fragment` to read it, and `multiply` for `left` and `right`.
#ifndef GEMM_QUADS_LOADS_GLSL
#define GEMM_QUADS_LOADS_GLSL
#include "gemm/quads_items.glsl"

PARAMETER(bool, STAGED);      // x goes through shared memory,
PARAMETER(bool, W_STAGED);    // and so does w.
PARAMETER(int, STEPS_AHEAD);  // Steps whose loads are in flight. 1 if STAGED.

const int SLICES = TILE_K / (SPLIT_K * 4 * VECTOR);  // That a subgroup multiplies in a step. Only staged steps have several.
const int SLOTS = STAGED ? SLICES : STEPS_AHEAD;
const int X_BLOCKS = STAGED ? DIVIDE_UP(BLOCKS_M, SUBGROUPS) : PART_M;  // The blocks that a subgroup loads.
const int W_BLOCKS = W_STAGED ? DIVIDE_UP(BLOCKS_N, SUBGROUPS) : PART_N;
const int TURN_VECTORS = 16;  // In fragment order: one slice of four columns.

Row rows[2 * X_BLOCKS];
int columns[2 * W_BLOCKS];
uvec4 x_ahead[SLOTS * 2 * X_BLOCKS];
uvec4 w_ahead[SLOTS * 2 * W_BLOCKS];
QuadLeft(ELEMENT, (2 * VECTOR)) left[2 * PART_M];  // The first halves of the blocks, then the second.
QuadRight(ELEMENT, (2 * VECTOR)) right[2 * PART_N];

// Subgroups with no block left to stage repeat the last one.
int nth_staged(int i, int blocks) {
  int block = subgroup_index() + i * SUBGROUPS;
  return (i + 1) * SUBGROUPS <= blocks ? block : min(block, blocks - 1);
}
int x_block(int i) { return STAGED ? nth_staged(i, BLOCKS_M) : part.x * PART_M + i; }
int w_block(int i) { return W_STAGED ? nth_staged(i, BLOCKS_N) : part.y * PART_N + i; }

// Weights in fragment order are found in vectors, not elements. In a whole tile they lie at fixed distances, which
// saves a register for each.
int find_w_line(int i) {
  int column = find_column(tile, column_of_line(w_block(i / 2) * 16 + i % 2 * 8 + quad));
  if (!W_FRAGMENTS) return column;
  if (i == 0 || W_STAGED || COLUMNS % TILE_N != 0) return quotient(column, VECTOR) + part.z * TURN_VECTORS + quad_lane;
  int distance = column_of_line(i * 8);
  return columns[0] + (distance & ~3) * (w_stride2 / VECTOR) + (distance & 3) * 4;
}

int depth_at(int slice) { return ((slice * SPLIT_K + part.z) * 4 + quad_lane) * VECTOR; }

uvec4 load_w(int i, int slice) {
  if (!W_FRAGMENTS) return load_w_vector(columns[i], depth_at(slice));
  uvec4 vector = uvec4(0u);
  if (within_depth(depth_at(slice))) vector = w_quads.data[columns[i] + slice * SPLIT_K * TURN_VECTORS];
  return vector;
}

void fetch_x(int slot, int slice) {
  UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) x_ahead[slot * 2 * X_BLOCKS + i] = load_x_vector(rows[i], depth_at(slice));
}

void fetch_w(int slot, int slice) {
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) w_ahead[slot * 2 * W_BLOCKS + i] = load_w(i, slice);
}

void fetch(int slot, int slice) {
  fetch_w(slot, slice);
  fetch_x(slot, slice);
}

uvec4 x_fragment(int slot, int block, int second) {
  int first = (slot * X_BLOCKS + block) * 2;
  return half_of(x_ahead[first], x_ahead[first + 1], second);
}

uvec4 w_fragment(int slot, int block, int second) {
  int first = (slot * W_BLOCKS + block) * 2;
  if (W_FRAGMENTS) return w_ahead[first + second];
  return half_of(decode_w_vector(w_ahead[first]), decode_w_vector(w_ahead[first + 1]), second);
}

void multiply(int second) {
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) {
    int m = i % PART_M, n = i / PART_M;
    sums[m * PART_N + n] = multiply_add(left[second * PART_M + m], right[second * PART_N + n], sums[m * PART_N + n]);
  }
}

#endif
