// The implicit product on fragments that lanes fill themselves (see quads.glsl). A subgroup loads a block of 16 lines
// by 64 bytes of depth with two loads a lane, and that is two fragments: the block's first and second half.
//
// A small product is mostly waiting for memory, so each subgroup loads its own blocks, as far ahead as its registers
// allow, and subgroups divide the depth. A large one is STAGED: each block is loaded once, and shared.
#include "product.glsl"
#include "product_vectors.glsl"

PARAMETER(43, int, SPLIT_M);
PARAMETER(44, int, SPLIT_N);
PARAMETER(45, int, SPLIT_K);
PARAMETER(46, int, PREFETCH);  // Steps whose loads are in flight.
PARAMETER(47, bool, STAGED);
PARAMETER(49, int, SHARED_VECTORS);

const int SUBGROUPS = THREADS / 32;
const int BLOCKS_M = TILE_M / 16, BLOCKS_N = TILE_N / 16;
const int PART_M = BLOCKS_M / SPLIT_M, PART_N = BLOCKS_N / SPLIT_N;  // The blocks that a subgroup multiplies,
const int X_BLOCKS = STAGED ? DIVIDE_UP(BLOCKS_M, SUBGROUPS) : PART_M;  // and those that it loads.
const int W_BLOCKS = STAGED ? DIVIDE_UP(BLOCKS_N, SUBGROUPS) : PART_N;

shared uvec4 staging[SHARED_VECTORS];

Tile tile;
ivec3 part;
int lane, quad, quad_lane;
Row rows[2 * X_BLOCKS];
int columns[2 * W_BLOCKS];
uvec4 x_ahead[PREFETCH * 2 * X_BLOCKS];
uvec4 w_ahead[PREFETCH * 2 * W_BLOCKS];
uvec4 left[2 * PART_M], right[2 * PART_N];  // Fragments: the first halves of the blocks, then the second.
QuadSums(SUM) sums[PART_M * PART_N];

#include "product_quads_finish.glsl"

// Subgroups with no block left to stage repeat the last one.
int x_block(int i) { return STAGED ? min(int(gl_SubgroupID) + i * SUBGROUPS, BLOCKS_M - 1) : part.x * PART_M + i; }
int w_block(int i) { return STAGED ? min(int(gl_SubgroupID) + i * SUBGROUPS, BLOCKS_N - 1) : part.y * PART_N + i; }

void fetch(int slot, int step) {
  int k = step * TILE_K + (part.z * 4 + quad_lane) * VECTOR;
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) w_ahead[slot * 2 * W_BLOCKS + i] = load_w_vector(columns[i], k);
  UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) x_ahead[slot * 2 * X_BLOCKS + i] = load_x_vector(rows[i], k);
}

// The left fragment's words are kept in the order of the hardware's registers, which spares moves after staging.
uvec4 x_fragment(int slot, int block, int second) {
  uvec4 upper = x_ahead[(slot * X_BLOCKS + block) * 2], lower = x_ahead[(slot * X_BLOCKS + block) * 2 + 1];
  return uvec4(upper[2 * second], lower[2 * second], upper[2 * second + 1], lower[2 * second + 1]);
}

uvec4 w_fragment(int slot, int block, int second) {
  uvec4 upper = decode_w_vector(w_ahead[(slot * W_BLOCKS + block) * 2]);
  uvec4 lower = decode_w_vector(w_ahead[(slot * W_BLOCKS + block) * 2 + 1]);
  return uvec4(upper[2 * second], upper[2 * second + 1], lower[2 * second], lower[2 * second + 1]);
}

void multiply(int second) {
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) {
    sums[i] = multiply_quads(left[second * PART_M + i / PART_N].xzyw, right[second * PART_N + i % PART_N], sums[i]);
  }
}

void multiply_fetched(int slot) {
  UNROLL for (int i = 0; i < 2 * PART_M; ++i) left[i] = x_fragment(slot, i % PART_M, i / PART_M);
  UNROLL for (int i = 0; i < 2 * PART_N; ++i) right[i] = w_fragment(slot, i % PART_N, i / PART_N);
  multiply(0);
  multiply(1);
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

// Shared memory holds two steps' blocks. Every access is one fragment, 512 bytes in a row.
int staged_at(int slab, int block, int second) { return ((slab * (BLOCKS_M + BLOCKS_N) + block) * 2 + second) * 32 + lane; }

void stage(int slot, int slab) {
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) staging[staged_at(slab, BLOCKS_M + w_block(i / 2), i % 2)] = w_fragment(slot, i / 2, i % 2);
  UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) staging[staged_at(slab, x_block(i / 2), i % 2)] = x_fragment(slot, i / 2, i % 2);
}

void read_staged(int slab, int second) {
  UNROLL for (int i = 0; i < PART_N; ++i) right[second * PART_N + i] = staging[staged_at(slab, BLOCKS_M + part.y * PART_N + i, second)];
  UNROLL for (int i = 0; i < PART_M; ++i) left[second * PART_M + i] = staging[staged_at(slab, part.x * PART_M + i, second)];
}

// Fragments are read half a step early, so that there are products to do on both sides of the barrier.
void staged_step(int step, int slab) {
  int next_slot = (1 - slab) % PREFETCH;
  read_staged(slab, 1);
  stage(next_slot, 1 - slab);
  // Past the end it repeats the last step, which costs less than a branch among the products would.
  if (STEPS > PREFETCH + 1) fetch(next_slot, min(step + 1 + PREFETCH, STEPS - 1));
  multiply(0);
  barrier();
  read_staged(1 - slab, 0);
  multiply(1);
}

void run_staged() {
  stage(0, 0);
  if (STEPS > PREFETCH) fetch(0, PREFETCH);
  barrier();
  read_staged(0, 0);
  // Two steps written out, since drivers unroll no loop that has a barrier, and slots must be constants.
  [[dont_unroll]] for (int step = 0; step + 2 < STEPS; step += 2) {
    staged_step(step, 0);
    staged_step(step + 1, 1);
  }
  if (STEPS % 2 == 0) staged_step(STEPS - 2, 0);
  read_staged((STEPS - 1) % 2, 1);
  multiply(0);
  multiply(1);
}

void main() {
  tile = this_tile();
  lane = int(gl_SubgroupInvocationID);
  quad = lane >> 2;
  quad_lane = lane & 3;
  int subgroup = int(gl_SubgroupID);
  part.x = peel(subgroup, SPLIT_M);
  part.y = peel(subgroup, SPLIT_N);
  part.z = SPLIT_K == 1 ? 0 : subgroup;
  UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) rows[i] = find_row(tile, x_block(i / 2) * 16 + i % 2 * 8 + quad);
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) columns[i] = find_column(tile, column_of_line(w_block(i / 2) * 16 + i % 2 * 8 + quad));
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) sums[i] = QuadSums(SUM)(SUM(0));

  UNROLL for (int slot = 0; slot < PREFETCH; ++slot) fetch(slot, slot);
  if (EARLY_OPERANDS) fetch_operands(0);
  if (STAGED) run_staged();
  else run_direct();
  guard_gathered();
  if (EARLY_OPERANDS) UNROLL for (int i = 0; i < BATCH; ++i) await_operands(operands[i]);
  if (SPLIT_K > 1) finish_together();
  else finish_alone();
}
