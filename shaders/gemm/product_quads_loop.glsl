// The implicit product on fragments that lanes fill themselves (see quads.glsl). A subgroup loads a block of 16 lines
// by a slice of 64 bytes with two loads a lane, and that is two fragments: the slice's first and second half.
//
// A small product is mostly waiting for memory, so each subgroup loads its own blocks, as far ahead as its registers
// allow, and subgroups divide the depth. A large one is STAGED: see product_quads_staged.glsl.
#include "gemm/product.glsl"
#include "gemm/product_vectors.glsl"

PARAMETER(43, int, SPLIT_M);
PARAMETER(44, int, SPLIT_N);
PARAMETER(45, int, SPLIT_K);
PARAMETER(46, int, PREFETCH);  // Steps whose loads are in flight. If STAGED: half slices of direct weights.
PARAMETER(47, bool, STAGED);
PARAMETER(49, int, SHARED_VECTORS);
PARAMETER(50, bool, W_STAGED);

const int SLICES = TILE_K / (SPLIT_K * 4 * VECTOR);  // That a subgroup multiplies in a step. Only staged steps have several.
const int SLOTS = STAGED ? SLICES : PREFETCH;
const int SUBGROUPS = THREADS / 32;
const int BLOCKS_M = TILE_M / 16, BLOCKS_N = TILE_N / 16;
const int PART_M = BLOCKS_M / SPLIT_M, PART_N = BLOCKS_N / SPLIT_N;  // The blocks that a subgroup multiplies,
const int X_BLOCKS = STAGED ? DIVIDE_UP(BLOCKS_M, SUBGROUPS) : PART_M;  // and those that it loads.
const int W_BLOCKS = W_STAGED ? DIVIDE_UP(BLOCKS_N, SUBGROUPS) : PART_N;

shared uvec4 staging[SHARED_VECTORS];

Tile tile;
ivec3 part;
int lane, quad, quad_lane;
Row rows[2 * X_BLOCKS];
int columns[2 * W_BLOCKS];
uvec4 x_ahead[SLOTS * 2 * X_BLOCKS];
uvec4 w_ahead[SLOTS * 2 * W_BLOCKS];
QuadLeft(ELEMENT, (2 * VECTOR)) left[2 * PART_M];  // The first halves of the blocks, then the second.
QuadRight(ELEMENT, (2 * VECTOR)) right[2 * PART_N];
QuadSums(SUM) sums[PART_M * PART_N];

#include "gemm/product_quads_items.glsl"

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
  if (i == 0 || W_STAGED || COLUMNS % TILE_N != 0) return quotient(column, VECTOR) + part.z * 16 + quad_lane;
  int distance = column_of_line(i * 8);
  return columns[0] + (distance & ~3) * (w_stride2 / VECTOR) + (distance & 3) * 4;
}

int depth_at(int slice) { return ((slice * SPLIT_K + part.z) * 4 + quad_lane) * VECTOR; }

uvec4 load_w(int i, int slice) {
  if (!W_FRAGMENTS) return load_w_vector(columns[i], depth_at(slice));
  uvec4 vector = uvec4(0u);
  if (within_depth(depth_at(slice))) vector = w_quads.data[columns[i] + slice * SPLIT_K * 16];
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

void multiply_fetched(int slot) {
  UNROLL for (int second = 0; second < 2; ++second) {
    UNROLL for (int i = 0; i < PART_M; ++i) fill(left[second * PART_M + i], x_fragment(slot, i, second));
    UNROLL for (int i = 0; i < PART_N; ++i) fill(right[second * PART_N + i], w_fragment(slot, i, second));
    multiply(second);
  }
}

void run_direct() {
  // Without it the compiler saves registers by putting loads off, and each then waits on its own.
  barrier();
  const int STEADY = (STEPS - PREFETCH) / PREFETCH * PREFETCH;
  [[dont_unroll]] for (int first = 0; first < STEADY; first += PREFETCH) {
    UNROLL for (int slot = 0; slot < PREFETCH; ++slot) {
      multiply_fetched(slot);
      fetch(slot, first + slot + PREFETCH);
    }
  }
  UNROLL for (int step = STEADY; step < STEPS; ++step) {
    multiply_fetched(step % PREFETCH);
    if (step + PREFETCH < STEPS) fetch(step % PREFETCH, step + PREFETCH);
  }
}

#include "gemm/product_quads_staged.glsl"

// Starts the first loads.
void start_product() {
  tile = this_tile();
  lane = lane_index();
  quad = lane >> 2;
  quad_lane = lane & 3;
  int subgroup = subgroup_index();
  part.x = peel(subgroup, SPLIT_M);
  part.y = peel(subgroup, SPLIT_N);
  part.z = SPLIT_K == 1 ? 0 : subgroup;
  UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) rows[i] = find_row(tile, x_block(i / 2) * 16 + i % 2 * 8 + quad);
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) columns[i] = find_w_line(i);
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) sums[i] = no_sums(SUM);

  if (STAGED) start_staged();
  else UNROLL for (int slot = 0; slot < PREFETCH; ++slot) fetch(slot, slot);
}

void run_product() {
  if (STAGED) run_staged();
  else run_direct();
  guard_gathered();
}
