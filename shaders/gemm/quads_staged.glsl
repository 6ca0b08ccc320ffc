// The main loop of quads_loop.glsl for a large GEMM. Each block of x is loaded once, and shared. So are the
// weights if W_STAGED. Otherwise they are in fragment order, and each subgroup multiplies them as it loads them.
//
// Shared memory is 16 lines, along which lie two slabs of fragments: the step that is being multiplied, and the next.
// An odd pitch spreads the lines over the banks.
//
// Gives: `start_staged` and `run_staged`.
#ifndef GEMM_QUADS_STAGED_GLSL
#define GEMM_QUADS_STAGED_GLSL
#include "gemm/quads_moments.glsl"

PARAMETER(int, W_HALVES_AHEAD);  // Half slices of weights whose loads are in flight, unless W_STAGED.
PARAMETER(int, PITCH);           // The vectors in a line.

const int STAGED_BLOCKS = BLOCKS_M + (W_STAGED ? BLOCKS_N : 0);
const int HALVES = 2 * SLICES;
// The last step has no next to load. Among many it loads itself again, since a copy of the loop would cost registers.
const bool LAST_APART = MOST_STEPS < 8;

uvec4 direct_weights[W_HALVES_AHEAD * PART_N];

int first_staged(int step, int block) { return ((step & 1) * STAGED_BLOCKS + block) * STEP_VECTORS; }

// Of one of this subgroup's half slices.
int staged_at(int step, int block, int half_slice) {
  return first_staged(step, block) + (half_slice / 2 * SPLIT_K + part.z) * 4 + half_slice % 2 * 2;
}

void stage_fragment(int at, uvec4 words) {
  UNROLL for (int i = 0; i < 4; ++i) staging[(i / 2 * 8 + quad) * PITCH + at + i % 2][quad_lane] = words[i];
}

// Each quad transposes its slice of a row, so that every lane later reads the words that it would have loaded.
void stage_x(int step, int slot, int i) {
  // Rows that lie whole blocks apart share an address.
  const int APART = THREADS / ROW_LANES;
  bool follows_first = APART % 16 == 0 && (i + 1) * APART <= TILE_M;
  int row = x_row(follows_first ? 0 : i);
  int first = (row & 15) * PITCH + (row >> 4) * STEP_VECTORS + (lane & (ROW_LANES - 4));
  first += first_staged(step, follows_first ? i * APART / 16 : 0) + slot * ROW_LANES;
  UNROLL for (int word = 0; word < 4; ++word) staging[first + word][quad_lane] = x_ahead[slot * X_ROWS + i][word];
}

void fetch_for_staging(int step) {
  UNROLL for (int slot = 0; slot < (W_STAGED ? SLICES : 0); ++slot) fetch_w(slot, step * SLICES + slot);
  UNROLL for (int slot = 0; slot < X_SLOTS; ++slot) fetch_x(slot, step * X_SLOTS + slot);
}

void stage(int step) {
  if (NORMALISES) if (step < STEPS) UNROLL for (int slot = 0; slot < X_SLOTS; ++slot) add_moments(slot, step * X_SLOTS + slot);
  UNROLL for (int i = 0; i < (W_STAGED ? HALVES * W_BLOCKS : 0); ++i) {
    stage_fragment(staged_at(step, BLOCKS_M + w_block(i / HALVES), i % HALVES), w_fragment(i % HALVES / 2, i / HALVES, i % 2));
  }
  UNROLL for (int i = 0; i < X_SLOTS * X_ROWS; ++i) stage_x(step, i / X_ROWS, i % X_ROWS);
}

void read_staged(int step, int half_slice) {
  UNROLL for (int i = 0; i < (W_STAGED ? PART_N : 0); ++i) {
    load_right(right[half_slice % 2 * PART_N + i], staging, staged_at(step, BLOCKS_M + part.y * PART_N + i, half_slice), PITCH);
  }
  UNROLL for (int i = 0; i < PART_M; ++i) {
    load_left(left[half_slice % 2 * PART_M + i], staging, staged_at(step, part.x * PART_M + i, half_slice), PITCH);
  }
}

// `half_slice` may reach into the next step.
void fetch_direct_weights(int step, int half_slice) {
  int slice = step * SLICES + half_slice / 2;
  if (!LAST_APART && half_slice >= HALVES) slice = min(slice, STEPS * SLICES - 1);
  UNROLL for (int i = 0; i < PART_N; ++i) direct_weights[half_slice % W_HALVES_AHEAD * PART_N + i] = load_w(2 * i + half_slice % 2, slice);
}

void multiply_staged(int step, int half_slice, bool has_next) {
  UNROLL for (int n = 0; n < (W_STAGED ? 0 : PART_N); ++n) {
    QuadRight(ELEMENT, (2 * VECTOR)) weights;  // In `right`, NVIDIA's compiler made 3x3 layers up to four times slower.
    fill(weights, direct_weights[half_slice % W_HALVES_AHEAD * PART_N + n]);
    UNROLL for (int m = 0; m < PART_M; ++m) {
      sums[m * PART_N + n] = multiply_add(left[half_slice % 2 * PART_M + m], weights, sums[m * PART_N + n]);
    }
  }
  if (W_STAGED) multiply(half_slice % 2);
  if (!W_STAGED && (has_next || half_slice + W_HALVES_AHEAD < HALVES)) fetch_direct_weights(step, half_slice + W_HALVES_AHEAD);
}

// Fragments are read half a slice early, so that there are products to do on both sides of the barrier.
void multiply_all_but_last(int step, bool has_next) {
  read_staged(step, 1);
  if (has_next) fetch_for_staging(min(step + 1, STEPS - 1));
  multiply_staged(step, 0, has_next);
  UNROLL for (int half_slice = 1; half_slice + 1 < HALVES; ++half_slice) {
    read_staged(step, half_slice + 1);
    multiply_staged(step, half_slice, has_next);
  }
}

ivec2 step_range() { return LAST_APART ? ivec2(0, STEPS - 1) : steps_within_input(tile); }

void start_staged() {
  UNROLL for (int i = 0; i < (W_STAGED ? 0 : W_HALVES_AHEAD); ++i) fetch_direct_weights(step_range().x, i);
  fetch_for_staging(step_range().x);
}

void take_step(int step) {
  multiply_all_but_last(step, true);
  stage(step + 1);
  barrier();
  read_staged(step + 1, 0);
  multiply_staged(step, HALVES - 1, true);
}

void run_staged() {
  ivec2 range = step_range();
  stage(range.x);
  barrier();
  read_staged(range.x, 0);
  [[dont_unroll]] for (int step = range.x; step < range.y; ++step) take_step(step);
  if (LAST_APART) {
    multiply_all_but_last(STEPS - 1, false);
    multiply_staged(STEPS - 1, HALVES - 1, false);
  }
}

#endif
