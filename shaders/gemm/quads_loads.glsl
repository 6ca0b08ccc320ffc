// The loads of quads_loop.glsl. A slice is 64 bytes of the depth. A subgroup loads a slice of a block with two loads a
// lane, and that is two fragments: the slice's first and second half. Loads wait in slots until they are used.
//
// A staged x is instead dealt to all threads, a row to every ROW_LANES. Eight load a whole cache line of it, which costs
// the cache no more than half a line does.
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
const int STEP_VECTORS = TILE_K / VECTOR;
const int ROW_LANES = STAGED ? 8 - STEP_VECTORS % 8 : 4;
const int X_SLOTS = STAGED ? STEP_VECTORS / ROW_LANES : STEPS_AHEAD;
const int X_ROWS = STAGED ? DIVIDE_UP(TILE_M * ROW_LANES, THREADS) : 2 * PART_M;  // That a lane loads from.
const int W_BLOCKS = W_STAGED ? DIVIDE_UP(BLOCKS_N, SUBGROUPS) : PART_N;         // That a subgroup loads.
const int TURN_VECTORS = 16;  // In fragment order: one slice of four columns.

Row rows[X_ROWS];
int columns[2 * W_BLOCKS];
uvec4 x_ahead[X_SLOTS * X_ROWS];
uvec4 w_ahead[SLOTS * 2 * W_BLOCKS];
QuadLeft(ELEMENT, (2 * VECTOR)) left[2 * PART_M];  // The first halves of the blocks, then the second.
QuadRight(ELEMENT, (2 * VECTOR)) right[2 * PART_N];

// The i-th of `count` things that are dealt to `takers` in turn. Those with none left repeat the last.
int nth_dealt(int i, int taker, int takers, int count) {
  return (i + 1) * takers <= count ? i * takers + taker : min(i * takers + taker, count - 1);
}

int x_row(int i) {
  if (!STAGED) return part.x * PART_M * 16 + i * 8 + quad;
  return nth_dealt(i, quotient(subgroup_index() * 32 + lane, ROW_LANES), THREADS / ROW_LANES, TILE_M);
}

int w_block(int i) { return W_STAGED ? nth_dealt(i, subgroup_index(), SUBGROUPS, BLOCKS_N) : part.y * PART_N + i; }

// Weights in fragment order are found in vectors, not elements.
int find_w_line(int i) {
  int column = find_column(tile, column_of_line(w_block(i / 2) * 16 + i % 2 * 8 + quad));
  return W_FRAGMENTS ? quotient(column, VECTOR) + part.z * TURN_VECTORS + quad_lane : column;
}

// In a whole tile they lie at fixed distances, which saves a register for each.
int w_vector_at(int i, int slice) {
  if (W_STAGED || COLUMNS % TILE_N != 0) return columns[i] + slice * SPLIT_K * TURN_VECTORS;
  int distance = column_of_line(i * 8);
  return int(uint(columns[0] + slice * SPLIT_K * TURN_VECTORS) + uint((distance & ~3) * (w_stride2 / VECTOR) + (distance & 3) * 4));
}

int depth_at(int slice) { return ((slice * SPLIT_K + part.z) * 4 + quad_lane) * VECTOR; }

// Of a lane's load number `turn` from a row.
int x_depth_at(int turn) { return STAGED ? (turn * ROW_LANES + remainder(lane, ROW_LANES)) * VECTOR : depth_at(turn); }

uvec4 load_w(int i, int slice) {
  if (!W_FRAGMENTS) return load_w_vector(columns[i], depth_at(slice));
  uvec4 vector = uvec4(0u);
  if (within_depth(depth_at(slice))) vector = w_quads.data[w_vector_at(i, slice)];
  return vector;
}

void fetch_x(int slot, int turn) {
  UNROLL for (int i = 0; i < X_ROWS; ++i) x_ahead[slot * X_ROWS + i] = load_x_vector(rows[i], x_depth_at(turn));
}

void fetch_w(int slot, int slice) {
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) w_ahead[slot * 2 * W_BLOCKS + i] = load_w(i, slice);
}

void fetch(int slot, int slice) {
  fetch_w(slot, slice);
  fetch_x(slot, slice);
}

uvec4 x_fragment(int slot, int block, int second) {
  int first = slot * X_ROWS + block * 2;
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
