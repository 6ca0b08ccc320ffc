#version 450
#extension GL_GOOGLE_include_directive : require
// A float product of a few rows with constant weights, whose speed is that of reading them once.
// A workgroup owns four columns. Its threads take runs of the depth in turn, and subgroups add them up.
#include "gemm/few_rows.glsl"
#include "gemm/words.glsl"

PARAMETER(int, RUNS);  // How many runs a thread has in flight, for each column.
PARAMETER(int, RUN);   // 8 elements, or 16 if they are packed in 64 bits.

Row rows[TILE_M];
int columns[4];
vec4 sums[TILE_M];
float squares[TILE_M];
shared vec4 partial_sums[SUBGROUPS * TILE_M];

#define WORDS (w_type == FP32 || !W_VECTORS)
#define CODES (W_BITS != 0 && W_VECTORS)

struct Run {
  uvec4 first, second;  // Only WORDS need both.
};

Run load_run(int column, int k) {
  if (CODES) return Run(load_codes(column, k, RUN), uvec4(0u));
  if (WORDS) return Run(load_w_vector(column, k), load_w_vector(column, k + 4));
  return Run(w_quads.data[quotient(column + (within_depth(k) ? k : 0), 8)], uvec4(0u));
}

// Quantised weights are left unscaled.
vec4 four_of(Run run, int first) {
  if (CODES) return four_fractions(run.first, first);
  if (WORDS) return as_float(first == 0 ? run.first : run.second);
  return as_float(widen(first == 0 ? run.first.xy : run.first.zw, w_type));
}

void add_run(Run runs[4], int k) {
  UNROLL for (int m = 0; m < TILE_M; ++m) {
    vec4 products = vec4(0);
    float total = 0;
    UNROLL for (int i = 0; i < RUN; i += 4) {
      vec4 x = as_float(load_x_vector(rows[m], k + i));
      if (NORMALISES) x = normalise(x, factors_float4(factor_index(k + i), 4), squares[m]);
      total += x.x + x.y + x.z + x.w;
      UNROLL for (int n = 0; n < 4; ++n) {
        vec4 w = four_of(runs[n], i);
        products[n] = fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, products[n]))));
      }
    }
    UNROLL for (int n = 0; n < 4; ++n) {
      vec2 scale = CODES ? scale_of(runs[n].first) : vec2(1, 0);
      sums[m][n] = fma(products[n], scale.x, CODES ? fma(total, scale.y, sums[m][n]) : sums[m][n]);
    }
  }
}

void main() {
  Tile tile = this_tile();
  UNROLL for (int n = 0; n < 4; ++n) columns[n] = find_column(tile, n);
  UNROLL for (int m = 0; m < TILE_M; ++m) {
    rows[m] = find_row(tile, m);
    sums[m] = vec4(0);
    squares[m] = 0;
  }
  int row = thread_index();
  Operands operands = load_operands(tile, min(row, TILE_M - 1), 0);

  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    int k = step * TILE_K + thread_index() * RUN;
    Run runs[RUNS][4];
    UNROLL for (int i = 0; i < RUNS * 4; ++i) runs[i / 4][i % 4] = load_run(columns[i % 4], k + i / 4 * THREADS * RUN);
    UNROLL for (int i = 0; i < RUNS; ++i) add_run(runs[i], k + i * THREADS * RUN);
  }

  UNROLL for (int m = 0; m < TILE_M; ++m) {
    vec4 sum = subgroupAdd(sums[m]);
    if (subgroupElect()) partial_sums[int(gl_SubgroupID) * TILE_M + m] = sum;
    share_squares(m, squares[m]);
  }
  barrier();
  if (row >= TILE_M) return;
  vec4 total = vec4(0);
  UNROLL for (int i = 0; i < SUBGROUPS; ++i) total += partial_sums[i * TILE_M + row];
  finish(tile, row, 0, total, operands);
}
