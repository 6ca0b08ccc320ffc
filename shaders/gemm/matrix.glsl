// GEMM on any cooperative matrices.
//
// A workgroup owns one tile of the result. Each step copies a slab of x and one of w through registers into shared
// memory, while the next step's loads are in flight. Its subgroups divide the tile's rows and columns,
// and the slab's depth too, which is what keeps a GPU busy on a small result with a long depth.
//
// Needs: the scalar types ELEMENT and SUM, and what vectors.glsl needs.
// Gives: `main`.
#ifndef GEMM_MATRIX_GLSL
#define GEMM_MATRIX_GLSL
#include "common/matrix.glsl"
#include "gemm/vectors.glsl"

PARAMETER(int, FRAGMENT_M);
PARAMETER(int, FRAGMENT_N);
PARAMETER(int, FRAGMENT_K);
PARAMETER(int, SUBGROUPS_M);
PARAMETER(int, SUBGROUPS_N);
PARAMETER(int, SPLIT_K);
PARAMETER(int, SLABS);            // With two in shared memory, a step needs one barrier.
PARAMETER(int, PASS_FRAGMENTS);   // Fragment rows that each subgroup hands to the epilogue at a time.
PARAMETER(int, SHARED_VECTORS);

const int FRAGMENTS_M = TILE_M / SUBGROUPS_M / FRAGMENT_M;
const int FRAGMENTS_N = TILE_N / SUBGROUPS_N / FRAGMENT_N;
const int FRAGMENTS_K = TILE_K / SPLIT_K / FRAGMENT_K;

const int SLAB_WIDTH = TILE_K / VECTOR;
const int PITCH = SLAB_WIDTH + 1;  // The padding spreads a fragment's rows over the banks.
const int SLAB_SIZE = (TILE_M + TILE_N) * PITCH;
const int LINES_AT_ONCE = THREADS / SLAB_WIDTH;
const int X_LOADS = DIVIDE_UP(TILE_M, LINES_AT_ONCE);
const int W_LOADS = DIVIDE_UP(TILE_N, LINES_AT_ONCE);

const int PASS_HEIGHT = PASS_FRAGMENTS * FRAGMENT_M;
const int PASS_ROWS = SUBGROUPS_M * PASS_HEIGHT;
const int SUM_PITCH = TILE_N / 4 + 2;  // Padded for the same reason.
const int PASS_ITEMS = PASS_ROWS * TILE_N / 4;
const int THREAD_ITEMS = DIVIDE_UP(PASS_ITEMS, THREADS);
// Early operands hold registers through the main loop, so both they and the sums must be few. && is no constant.
const bool EARLY_OPERANDS = THREAD_ITEMS <= FEW_ITEMS ? FRAGMENTS_M * FRAGMENTS_N <= 4 : false;

#define Left coopmat<ELEMENT, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<ELEMENT, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sums coopmat<SUM, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

shared uvec4 staging[SHARED_VECTORS];  // The slabs, and afterwards the sums.

Tile tile;
ivec3 part;  // This subgroup's share of the rows, the columns and the depth.
Row rows[X_LOADS];
int columns[W_LOADS];
uvec4 x_ahead[X_LOADS];
uvec4 w_ahead[W_LOADS];
Sums sums[FRAGMENTS_M * FRAGMENTS_N];
Operands operands[THREAD_ITEMS];

int line(int load) { return quotient(thread_index(), SLAB_WIDTH) + load * LINES_AT_ONCE; }
bool has_line(int load, int lines) { return (load + 1) * LINES_AT_ONCE <= lines || line(load) < lines; }

void fetch(int step) {
  int k = depth_of_share(step * TILE_K + remainder(thread_index(), SLAB_WIDTH) * VECTOR);
  UNROLL for (int i = 0; i < W_LOADS; ++i) {
    if (has_line(i, TILE_N)) w_ahead[i] = load_w_vector(columns[i], k);
  }
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    if (has_line(i, TILE_M)) x_ahead[i] = load_x_vector(rows[i], k);
  }
}

void stage(int slab) {
  int start = slab + remainder(thread_index(), SLAB_WIDTH);
  UNROLL for (int i = 0; i < W_LOADS; ++i) {
    if (has_line(i, TILE_N)) staging[start + (TILE_M + line(i)) * PITCH] = decode_w_vector(w_ahead[i]);
  }
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    if (has_line(i, TILE_M)) staging[start + line(i) * PITCH] = x_ahead[i];
  }
}

void multiply(int slab) {
  UNROLL for (int k = 0; k < FRAGMENTS_K; ++k) {
    int start = slab + (part.z * FRAGMENTS_K + k) * (FRAGMENT_K / VECTOR);
    Right right[FRAGMENTS_N];
    UNROLL for (int n = 0; n < FRAGMENTS_N; ++n) {
      int column = (part.y * FRAGMENTS_N + n) * FRAGMENT_N;
      coopMatLoad(right[n], staging, start + (TILE_M + column) * PITCH, PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    }
    UNROLL for (int m = 0; m < FRAGMENTS_M; ++m) {
      Left left;
      int row = (part.x * FRAGMENTS_M + m) * FRAGMENT_M;
      coopMatLoad(left, staging, start + row * PITCH, PITCH, gl_CooperativeMatrixLayoutRowMajor);
      UNROLL for (int n = 0; n < FRAGMENTS_N; ++n) {
        sums[m * FRAGMENTS_N + n] = coopMatMulAdd(left, right[n], sums[m * FRAGMENTS_N + n]);
      }
    }
  }
}

void run_steps() {
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    int slab = remainder(step, SLABS) * SLAB_SIZE;
    stage(slab);
    barrier();
    if (step + 1 < STEPS) fetch(step + 1);
    multiply(slab);
    if (SLABS == 1) barrier();
  }
}

#if REPLAYS_SHARES
void run_shares() {
  Sums totals[FRAGMENTS_M * FRAGMENTS_N];
  UNROLL for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) totals[i] = Sums(SUM(0));
  [[dont_unroll]] while (true) {
    run_steps();
    UNROLL for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) {
      totals[i] = totals[i] + sums[i];
      sums[i] = Sums(SUM(0));
    }
    if (++share == SHARES) break;
    fetch(0);
    if (SLABS > 1) barrier();  // The next share starts in the first slab, wherever this one ended.
  }
  UNROLL for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) sums[i] = totals[i];
}
#endif

// Four results that a thread finishes: where they are in shared memory and in the tile.
struct Item {
  int staged, row, column, count;
};

Item find_item(int pass, int i) {
  int staged_row = thread_index() + i * THREADS;
  int column = peel(staged_row, TILE_N / 4);
  int row = quotient(staged_row, PASS_HEIGHT) * (TILE_M / SUBGROUPS_M) + pass * PASS_HEIGHT + remainder(staged_row, PASS_HEIGHT);
  bool exists = PASS_ITEMS % THREADS == 0 || staged_row < PASS_ROWS;
  return Item(staged_row * SUM_PITCH + column, row, column * 4, exists ? result_count(tile, row, column * 4) : 0);
}

void fetch_operands(int pass) {
  UNROLL for (int i = 0; i < THREAD_ITEMS; ++i) {
    Item item = find_item(pass, i);
    operands[i] = load_operands(tile, min(item.row, TILE_M - 1), item.column);
  }
}

// A fragment's layout is opaque, so the sums go through shared memory to come out four columns to a thread.
void stage_sums(int pass) {
  UNROLL for (int m = 0; m < FRAGMENTS_M; ++m) {
    if (m / PASS_FRAGMENTS != pass) continue;
    int row = part.z * PASS_ROWS + part.x * PASS_HEIGHT + m % PASS_FRAGMENTS * FRAGMENT_M;
    UNROLL for (int n = 0; n < FRAGMENTS_N; ++n) {
      int start = row * SUM_PITCH + (part.y * FRAGMENTS_N + n) * (FRAGMENT_N / 4);
      coopMatStore(sums[m * FRAGMENTS_N + n], staging, start, SUM_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    }
  }
}

void finish(int pass) {
  UNROLL for (int i = 0; i < THREAD_ITEMS; ++i) {
    Item item = find_item(pass, i);
    if (item.count <= 0) continue;
    uvec4 total = staging[item.staged];
    UNROLL for (int k = 1; k < SPLIT_K; ++k) total = add_sums(total, staging[item.staged + k * PASS_ROWS * SUM_PITCH]);
    y_store4(y_index(output_coordinates(tile, item.row, item.column)), item.count, apply_epilogue(total, operands[i]));
  }
}

void main() {
  tile = this_tile();
  int subgroup = int(gl_SubgroupID);
  part.x = peel(subgroup, SUBGROUPS_M);
  part.y = peel(subgroup, SUBGROUPS_N);
  part.z = SPLIT_K == 1 ? 0 : subgroup;
  UNROLL for (int i = 0; i < X_LOADS; ++i) rows[i] = find_row(tile, line(i));
  UNROLL for (int i = 0; i < W_LOADS; ++i) columns[i] = find_column(tile, line(i));
  fetch(0);
  if (EARLY_OPERANDS) fetch_operands(0);
  UNROLL for (int i = 0; i < FRAGMENTS_M * FRAGMENTS_N; ++i) sums[i] = Sums(SUM(0));

#if REPLAYS_SHARES
  run_shares();
#else
  run_steps();
#endif
  guard_gathered();
  if (EARLY_OPERANDS) UNROLL for (int i = 0; i < THREAD_ITEMS; ++i) await_operands(operands[i]);

  [[dont_unroll]] for (int pass = 0; pass < FRAGMENTS_M / PASS_FRAGMENTS; ++pass) {
    if (pass > 0 || !EARLY_OPERANDS) fetch_operands(pass);
    if (pass > 0 || SLABS > 1) barrier();
    stage_sums(pass);
    barrier();
    finish(pass);
  }
}

#endif
