// The implicit product without cooperative matrices. The includer brings loads of VECTOR elements, and `add_dot` for
// two such vectors. A thread sums THREAD_ROWS rows by THREAD_QUADS runs of four columns, over its share of the depth.
//
// A large product is STAGED: each step copies a slab of x and one of w into shared memory, as in product_tiles.glsl.
// In a small one each thread loads what it multiplies, and neighbours divide the depth, so nothing waits at a barrier.
PARAMETER(40, int, THREAD_ROWS);
PARAMETER(41, int, THREAD_QUADS);
PARAMETER(42, int, SPLIT_K);
PARAMETER(44, int, SHARED_VECTORS);
PARAMETER(45, bool, STAGED);
PARAMETER(46, int, PREFETCH);  // If STAGED: the rounds of a step whose reads are in flight.

const int SPLIT_M = TILE_M / THREAD_ROWS;
const int SPLIT_N = TILE_N / 4 / THREAD_QUADS;
const int THREAD_COLUMNS = THREAD_QUADS * 4;
const int SLAB_WIDTH = TILE_K / VECTOR;
const int PITCH = SLAB_WIDTH + 1;
const int LINES_AT_ONCE = THREADS / SLAB_WIDTH;
const int X_LOADS = STAGED ? DIVIDE_UP(TILE_M, LINES_AT_ONCE) : THREAD_ROWS;
const int W_LOADS = STAGED ? DIVIDE_UP(TILE_N, LINES_AT_ONCE) : THREAD_COLUMNS;

shared uvec4 staging[SHARED_VECTORS];

Tile tile;
ivec3 part;  // This thread's share of the rows, the columns and the depth.
Row rows[X_LOADS];
int columns[W_LOADS];
uvec4 x_ahead[X_LOADS], w_ahead[W_LOADS];
uvec4 left[THREAD_ROWS], right[THREAD_COLUMNS];
uvec4 sums[THREAD_ROWS * THREAD_QUADS];

int own_row(int m) { return part.x + m * SPLIT_M; }
int own_column(int n) { return (part.y + n / 4 * SPLIT_N) * 4 + n % 4; }

#include "gemm/product_plain_finish.glsl"

int line(int load) { return quotient(thread_index(), SLAB_WIDTH) + load * LINES_AT_ONCE; }
bool has_line(int load, int lines) { return !STAGED || (load + 1) * LINES_AT_ONCE <= lines || line(load) < lines; }

// The slab keeps the first column of every run together, then the second, so that neighbouring threads read
// neighbouring lines.
int column_of_line(int line) { return remainder(line, TILE_N / 4) * 4 + quotient(line, TILE_N / 4); }

void fetch(int step) {
  int k = step * TILE_K + remainder(thread_index(), SLAB_WIDTH) * VECTOR;
  UNROLL for (int i = 0; i < W_LOADS; ++i) if (has_line(i, TILE_N)) w_ahead[i] = load_w_vector(columns[i], k);
  UNROLL for (int i = 0; i < X_LOADS; ++i) if (has_line(i, TILE_M)) x_ahead[i] = load_x_vector(rows[i], k);
}

void multiply() {
  UNROLL for (int n = 0; n < THREAD_COLUMNS; ++n) {
    UNROLL for (int m = 0; m < THREAD_ROWS; ++m) {
      int i = m * THREAD_QUADS + n / 4;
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
  UNROLL for (int n = 0; n < THREAD_COLUMNS; ++n) right[n] = staging[(TILE_M + n % 4 * (TILE_N / 4) + n / 4 * SPLIT_N + part.y) * PITCH + k];
}

void run_staged() {
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    stage();
    if (step + 1 < STEPS) fetch(step + 1);
    barrier();
    [[dont_unroll]] for (int first = 0; first < SLAB_WIDTH; first += SPLIT_K * PREFETCH) {
      UNROLL for (int i = 0; i < PREFETCH; ++i) {
        take_staged(first + i * SPLIT_K + part.z);
        multiply();
      }
    }
    if (STEPS > 1 || SPLIT_K > 1) barrier();
  }
}

void main() {
  tile = this_tile();
  int thread = thread_index();
  if (!STAGED) part.z = peel(thread, SPLIT_K);
  part.y = peel(thread, SPLIT_N);
  part.x = peel(thread, SPLIT_M);
  if (STAGED) part.z = SPLIT_K == 1 ? 0 : thread;
  UNROLL for (int i = 0; i < X_LOADS; ++i) rows[i] = find_row(tile, STAGED ? line(i) : own_row(i));
  UNROLL for (int i = 0; i < W_LOADS; ++i) columns[i] = find_column(tile, STAGED ? column_of_line(line(i)) : own_column(i));
  UNROLL for (int i = 0; i < THREAD_ROWS * THREAD_QUADS; ++i) sums[i] = uvec4(0u);

  fetch(0);
  if (EARLY_OPERANDS) fetch_operands(0);
  if (STAGED) run_staged();
  else run_direct();
  guard_gathered();
  if (EARLY_OPERANDS) UNROLL for (int i = 0; i < BATCH; ++i) await_operands(operands[i]);
  finish();
}
