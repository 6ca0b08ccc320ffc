// The implicit product without cooperative matrices: the twin of product_tiles.glsl, with the same plan. The includer
// brings loads of VECTOR elements, and `add_dot` for two such vectors.
// A thread sums THREAD_ROWS rows by THREAD_QUADS runs of four columns, over its share of each slab's depth.
PARAMETER(40, int, THREAD_ROWS);
PARAMETER(41, int, THREAD_QUADS);
PARAMETER(42, int, SPLIT_K);
PARAMETER(44, int, SHARED_VECTORS);

const int SPLIT_M = TILE_M / THREAD_ROWS;
const int SPLIT_N = TILE_N / 4 / THREAD_QUADS;
const int SLAB_WIDTH = TILE_K / VECTOR;
const int PITCH = SLAB_WIDTH + 1;
const int LINES_AT_ONCE = THREADS / SLAB_WIDTH;
const int X_LOADS = DIVIDE_UP(TILE_M, LINES_AT_ONCE);
const int W_LOADS = DIVIDE_UP(TILE_N, LINES_AT_ONCE);
const int SUMS = THREAD_ROWS * THREAD_QUADS;

shared uvec4 staging[SHARED_VECTORS];

Tile tile;
ivec3 part;
Row rows[X_LOADS];
int columns[W_LOADS];
uvec4 x_ahead[X_LOADS];
uvec4 w_ahead[W_LOADS];
uvec4 sums[SUMS];

int line(int load) { return quotient(thread_index(), SLAB_WIDTH) + load * LINES_AT_ONCE; }
bool has_line(int load, int lines) { return (load + 1) * LINES_AT_ONCE <= lines || line(load) < lines; }

// The slab keeps the first column of every run together, then the second, so that neighbouring threads read
// neighbouring lines.
int column_of_line(int line) { return remainder(line, TILE_N / 4) * 4 + quotient(line, TILE_N / 4); }

void fetch(int step) {
  int k = step * TILE_K + remainder(thread_index(), SLAB_WIDTH) * VECTOR;
  UNROLL for (int i = 0; i < W_LOADS; ++i) if (has_line(i, TILE_N)) w_ahead[i] = load_w_vector(columns[i], k);
  UNROLL for (int i = 0; i < X_LOADS; ++i) if (has_line(i, TILE_M)) x_ahead[i] = load_x_vector(rows[i], k);
}

void stage() {
  int start = remainder(thread_index(), SLAB_WIDTH);
  UNROLL for (int i = 0; i < W_LOADS; ++i) if (has_line(i, TILE_N)) staging[start + (TILE_M + line(i)) * PITCH] = decode_w_vector(w_ahead[i]);
  UNROLL for (int i = 0; i < X_LOADS; ++i) if (has_line(i, TILE_M)) staging[start + line(i) * PITCH] = x_ahead[i];
}

void multiply() {
  UNROLL for (int step = 0; step < SLAB_WIDTH / SPLIT_K; ++step) {
    int k = step * SPLIT_K + part.z;
    uvec4 left[THREAD_ROWS];
    UNROLL for (int m = 0; m < THREAD_ROWS; ++m) left[m] = staging[(part.x + m * SPLIT_M) * PITCH + k];
    UNROLL for (int n = 0; n < THREAD_QUADS * 4; ++n) {
      uvec4 right = staging[(TILE_M + n % 4 * (TILE_N / 4) + n / 4 * SPLIT_N + part.y) * PITCH + k];
      UNROLL for (int m = 0; m < THREAD_ROWS; ++m) {
        int i = m * THREAD_QUADS + n / 4;
        sums[i][n % 4] = add_dot(sums[i][n % 4], left[m], right);
      }
    }
  }
}

// Finishes the i-th sum of the thread at `position` in the tile.
void finish(ivec2 position, int i, uvec4 total) {
  int row = position.x + quotient(i, THREAD_QUADS) * SPLIT_M;
  int column = (position.y + remainder(i, THREAD_QUADS) * SPLIT_N) * 4;
  int count = result_count(tile, row, column);
  if (count > 0) emit4(output_coordinates(tile, row, column), count, total);
}

void main() {
  tile = this_tile();
  int thread = thread_index();
  part.y = peel(thread, SPLIT_N);
  part.x = peel(thread, SPLIT_M);
  part.z = SPLIT_K == 1 ? 0 : thread;
  UNROLL for (int i = 0; i < X_LOADS; ++i) rows[i] = find_row(tile, line(i));
  UNROLL for (int i = 0; i < W_LOADS; ++i) columns[i] = find_column(tile, column_of_line(line(i)));
  UNROLL for (int i = 0; i < SUMS; ++i) sums[i] = uvec4(0u);

  fetch(0);
  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    stage();
    if (step + 1 < STEPS) fetch(step + 1);
    barrier();
    multiply();
    barrier();
  }

  if (SPLIT_K == 1) {
    UNROLL for (int i = 0; i < SUMS; ++i) finish(part.xy, i, sums[i]);
    return;
  }
  UNROLL for (int i = 0; i < SUMS; ++i) staging[i * THREADS + thread_index()] = sums[i];
  barrier();
  for (int i = part.z; i < SUMS; i += SPLIT_K) {
    uvec4 total = uvec4(0u);
    UNROLL for (int k = 0; k < SPLIT_K; ++k) {
      uvec4 more = staging[i * THREADS + (k * SPLIT_M + part.x) * SPLIT_N + part.y];
      total = INTEGERS ? total + more : as_word(as_float(total) + as_float(more));
    }
    finish(part.xy, i, total);
  }
}
