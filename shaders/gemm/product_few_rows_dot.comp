#version 450
#extension GL_GOOGLE_include_directive : require
// A wide product of a few rows with 4- or 8-bit weights, which would take longer to turn into floats than to read.
// So x becomes integers instead: 16 bits, scaled for each run of the depth, and multiplied a byte at a time.
// A thread keeps one run of x while the workgroup's columns go by, four at a time.
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#define KEEPS_TILING  // Its tiling follows from the weights and the few rows, so it suits every size.
#include "gemm/codes.glsl"

PARAMETER(int, SUBGROUPS);
PARAMETER(int, RUN);  // The weights in 16 bytes.

const int QUADS = TILE_N / 4, ITEMS = TILE_M * QUADS;
const float LARGEST_INTEGER = 32767;

// Each value is `(256 * high + low) * unit`. A word holds the four that one word of weights is multiplied with.
struct Run {
  uint low[8], high[8];
  float unit, total;
};

struct Weights {
  uvec4 numbers[4];
  uvec2 scales[4];
};

Tile tile;
shared vec4 partial_sums[SUBGROUPS * ITEMS];

Run load_run(Row row, int k) {
  int index;
  find_input(row, split_depth(within_depth(k) ? k : 0), index);
  uvec4 fetched[RUN / 4];
  UNROLL for (int i = 0; i < RUN / 4; i += 2) x_fetch8(index + 4 * i, fetched[i], fetched[i + 1]);
  vec4 x[RUN / 4], sizes = vec4(1e-30), totals = vec4(0);
  UNROLL for (int i = 0; i < RUN / 4; ++i) {
    x[i] = as_float(x_unpack4(fetched[i]));
    sizes = max(sizes, abs(x[i]));
    totals += x[i];
  }
  Run run;
  run.unit = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)) / LARGEST_INTEGER;
  run.total = totals.x + totals.y + totals.z + totals.w;  // It also carries infinities and NaNs to the result.
  UNROLL for (int i = 0; i < RUN / 4; ++i) {
    vec4 four = W_BITS == 8 ? x[i] : i % 2 == 0 ? vec4(x[i].xz, x[i | 1].xz) : vec4(x[i & ~1].yw, x[i].yw);
    uvec4 integers = as_word(fma(four, vec4(1.0 / run.unit), vec4(WHOLE)));
    run.low[i] = narrow_bytes(integers);
    run.high[i] = narrow_bytes(integers >> 8);
  }
  return run;
}

Weights load_weights(int quad, int k) {
  Weights weights;
  UNROLL for (int n = 0; n < 4; ++n) {
    int column = find_column(tile, quad * 4 + n);
    weights.numbers[n] = w_quads.data[quotient(column, RUN) + quotient(within_depth(k) ? k : 0, RUN)];
    weights.scales[n] = load_scale(column, k);
  }
  return weights;
}

float multiply(Run run, uvec4 numbers, vec2 scale) {
  int lows = 0, highs = 0;
  UNROLL for (int i = 0; i < RUN / 4; ++i) {
    uint four = W_BITS == 8 ? numbers[i & 3] : (numbers[i / 2] >> (i % 2 * 4)) & 0x0F0F0F0Fu;
    lows += int(dotPacked4x8EXT(run.low[i], four));
    highs += dotPacked4x8EXT(int(run.high[i]), four);
  }
  float fractions = fma(float(highs * 256 + lows), run.unit / float(1 << (W_BITS - 1)), -run.total);
  return fma(fractions, scale.x, run.total * scale.y);
}

void main() {
  tile = this_tile();
  int item = min(thread_index(), ITEMS - 1), row = quotient(item, QUADS), column = remainder(item, QUADS) * 4;
  Operands operands = load_operands(tile, row, column);

  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    int k = step * TILE_K + thread_index() * RUN;
    Weights next = load_weights(0, k);
    Run runs[TILE_M];
    UNROLL for (int m = 0; m < TILE_M; ++m) runs[m] = load_run(find_row(tile, m), k);
    [[dont_unroll]] for (int quad = 0; quad < QUADS; ++quad) {
      Weights weights = next;
      if (quad + 1 < QUADS) next = load_weights(quad + 1, k);
      UNROLL for (int m = 0; m < TILE_M; ++m) {
        vec4 sums;
        UNROLL for (int n = 0; n < 4; ++n) sums[n] = multiply(runs[m], weights.numbers[n], scale_of(weights.scales[n].xyxy));
        sums = subgroupAdd(sums);
        int at = int(gl_SubgroupID) * ITEMS + m * QUADS + quad;
        if (subgroupElect()) partial_sums[at] = step == 0 ? sums : partial_sums[at] + sums;
      }
    }
  }

  barrier();
  int count = result_count(tile, row, column);
  if (thread_index() >= ITEMS || count <= 0) return;
  vec4 total = vec4(0);
  UNROLL for (int i = 0; i < SUBGROUPS; ++i) total += partial_sums[i * ITEMS + item];
  y_store4(y_index(output_coordinates(tile, row, column)), count, apply_epilogue(as_word(total), operands));
}
