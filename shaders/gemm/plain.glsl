// GEMM in plain arithmetic, without cooperative matrices.
//
// A large one is STAGED: each step copies a slab of x and one of w into shared memory. In a small one each thread loads
// what it multiplies, and neighbours split the depth, so nothing waits at a barrier.
//
// Needs: VECTOR, and `add_dot`. For narrow operands also ELEMENT_TYPE and INTEGERS.
// Gives: `main`.
#ifndef GEMM_PLAIN_GLSL
#define GEMM_PLAIN_GLSL
#ifdef ELEMENT_TYPE
#include "gemm/vectors.glsl"
#else
#include "gemm/words.glsl"
#endif
#include "gemm/plain_finish.glsl"

// Adds the dot product of two vectors to a sum.
uint add_dot(uint sum, uvec4 a, uvec4 b);

PARAMETER(bool, STAGED);
PARAMETER(int, UNROLLED_ROUNDS);  // In a round, a thread multiplies one staged vector of each of its rows and columns.

const int SLAB_WIDTH = TILE_K / VECTOR;
const int PITCH = SLAB_WIDTH + 1;  // The padding spreads lines over the banks.
const int LINES_AT_ONCE = THREADS / SLAB_WIDTH;
const int X_LOADS = STAGED ? DIVIDE_UP(TILE_M, LINES_AT_ONCE) : THREAD_ROWS;
const int W_LOADS = STAGED ? DIVIDE_UP(TILE_N, LINES_AT_ONCE) : THREAD_COLUMNS;

Row rows[X_LOADS];
int columns[W_LOADS];
uvec4 x_ahead[X_LOADS], w_ahead[W_LOADS];
uvec4 left[THREAD_ROWS], right[THREAD_COLUMNS];

int line(int load) { return quotient(thread_index(), SLAB_WIDTH) + load * LINES_AT_ONCE; }
bool has_line(int load, int lines) { return !STAGED || (load + 1) * LINES_AT_ONCE <= lines || line(load) < lines; }

// The slab keeps the first column of every run together, then the second, so that neighbouring threads read
// neighbouring lines.
int column_of_line(int line) { return remainder(line, TILE_N / 4) * 4 + quotient(line, TILE_N / 4); }

void fetch(int step) {
  int k = depth_of_share(step * TILE_K + remainder(thread_index(), SLAB_WIDTH) * VECTOR);
  UNROLL for (int i = 0; i < W_LOADS; ++i) if (has_line(i, TILE_N)) w_ahead[i] = load_w_vector(columns[i], k);
  UNROLL for (int i = 0; i < X_LOADS; ++i) if (has_line(i, TILE_M)) x_ahead[i] = load_x_vector(rows[i], k);
}

void multiply() {
  UNROLL for (int n = 0; n < THREAD_COLUMNS; ++n) {
    UNROLL for (int m = 0; m < THREAD_ROWS; ++m) {
      int i = m * ROW_ITEMS + n / 4;
      sums[i][n % 4] = add_dot(sums[i][n % 4], left[m], right[n]);
    }
  }
}

void take_fetched() {
  UNROLL for (int m = 0; m < THREAD_ROWS; ++m) left[m] = x_ahead[m];
  UNROLL for (int n = 0; n < THREAD_COLUMNS; ++n) right[n] = decode_w_vector(w_ahead[n]);
}

void run_direct() {
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    take_fetched();
    multiply();
    if (step + 1 < STEPS) fetch(step + 1);
  }
}

void stage() {
  int start = remainder(thread_index(), SLAB_WIDTH);
  UNROLL for (int i = 0; i < W_LOADS; ++i) if (has_line(i, TILE_N)) staging[start + (TILE_M + line(i)) * PITCH] = decode_w_vector(w_ahead[i]);
  UNROLL for (int i = 0; i < X_LOADS; ++i) if (has_line(i, TILE_M)) staging[start + line(i) * PITCH] = x_ahead[i];
}

void take_staged(int k) {
  UNROLL for (int m = 0; m < THREAD_ROWS; ++m) left[m] = staging[own_row(m) * PITCH + k];
  UNROLL for (int n = 0; n < THREAD_COLUMNS; ++n) right[n] = staging[(TILE_M + n % 4 * (TILE_N / 4) + n / 4 * THREADS_N + part.y) * PITCH + k];
}

void run_staged() {
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    stage();
    if (step + 1 < STEPS) fetch(step + 1);
    barrier();
    [[dont_unroll]] for (int first = 0; first < SLAB_WIDTH; first += SPLIT_K * UNROLLED_ROUNDS) {
      UNROLL for (int i = 0; i < UNROLLED_ROUNDS; ++i) {
        take_staged(first + i * SPLIT_K + part.z);
        multiply();
      }
    }
    if (MOST_STEPS > 1 || SPLIT_K > 1) barrier();
  }
}

#if REPLAYS_SHARES
void run_shares() {
  uvec4 totals[THREAD_ROWS * ROW_ITEMS];
  UNROLL for (int i = 0; i < THREAD_ROWS * ROW_ITEMS; ++i) totals[i] = uvec4(0u);
  [[dont_unroll]] while (true) {
    run_staged();
    UNROLL for (int i = 0; i < THREAD_ROWS * ROW_ITEMS; ++i) {
      totals[i] = INTEGERS ? totals[i] + sums[i] : as_word(as_float(totals[i]) + as_float(sums[i]));
      sums[i] = uvec4(0u);
    }
    if (++share == SHARES) break;
    fetch(0);
  }
  UNROLL for (int i = 0; i < THREAD_ROWS * ROW_ITEMS; ++i) sums[i] = totals[i];
}
#endif

void main() {
  tile = this_tile();
  int thread = thread_index();
  if (!STAGED) part.z = peel(thread, SPLIT_K);
  part.y = peel(thread, THREADS_N);
  part.x = peel(thread, THREADS_M);
  if (STAGED) part.z = SPLIT_K == 1 ? 0 : thread;
  UNROLL for (int i = 0; i < X_LOADS; ++i) rows[i] = find_row(tile, STAGED ? line(i) : own_row(i));
  UNROLL for (int i = 0; i < W_LOADS; ++i) columns[i] = find_column(tile, STAGED ? column_of_line(line(i)) : own_column(i));
  UNROLL for (int i = 0; i < THREAD_ROWS * ROW_ITEMS; ++i) sums[i] = uvec4(0u);

  fetch(0);
  if (EARLY_OPERANDS) fetch_operands(0);
#if REPLAYS_SHARES
  run_shares();
#else
  if (STAGED) run_staged();
  else run_direct();
#endif
  guard_gathered();
  if (EARLY_OPERANDS) UNROLL for (int i = 0; i < BATCH; ++i) await_operands(operands[i]);
  finish();
}

#endif
