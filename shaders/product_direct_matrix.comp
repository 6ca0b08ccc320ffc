#version 450
#extension GL_GOOGLE_include_directive : require
// The implicit product for small problems, where waiting for memory is most of the time. Each lane loads 16 bytes of a
// row straight into its share of a fragment, so there is no shared memory and no barrier until the sums meet.
#include "matrix.glsl"
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"

#define ELEMENT_TYPE FP16
#define VECTOR 8
#include "product.glsl"
#include "product_vectors.glsl"

PARAMETER(43, int, SPLIT_M);
PARAMETER(44, int, SPLIT_N);
PARAMETER(45, int, SPLIT_K);
PARAMETER(46, int, PREFETCH);
PARAMETER(49, int, SHARED_VECTORS);

const int LINES_M = TILE_M / SPLIT_M / 8;
const int LINES_N = TILE_N / SPLIT_N / 8;
const int ITEMS = LINES_M * LINES_N / 2;
const int THREAD_ITEMS = DIVIDE_UP(ITEMS, SPLIT_K);

#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define FILL(fragment, a, b, c, d)                                                            \
  UNROLL for (int e = 0; e < 8; ++e) fragment[e] = unpackFloat2x16(uvec4(a, b, c, d)[e / 2])[e % 2];

shared vec4 staging[SHARED_VECTORS];

Tile tile;
ivec3 part;
int quad, quad_lane;
Row rows[LINES_M];
int columns[LINES_N];
uvec4 x_ahead[PREFETCH * LINES_M];
uvec4 w_ahead[PREFETCH * LINES_N];
Sums sums[ITEMS / 2];
Operands operands[THREAD_ITEMS];

void fetch(int slot, int step) {
  int k = step * TILE_K + part.z * 32 + quad_lane * 8;
  UNROLL for (int i = 0; i < LINES_N; ++i) w_ahead[slot * LINES_N + i] = load_w_vector(columns[i], k);
  UNROLL for (int i = 0; i < LINES_M; ++i) x_ahead[slot * LINES_M + i] = load_x_vector(rows[i], k);
}

void multiply(int slot) {
  UNROLL for (int k = 0; k < 4; k += 2) {
    UNROLL for (int m = 0; m < LINES_M / 2; ++m) {
      uvec4 upper = x_ahead[slot * LINES_M + 2 * m], lower = x_ahead[slot * LINES_M + 2 * m + 1];
      Left left;
      FILL(left, upper[k], lower[k], upper[k + 1], lower[k + 1])
      UNROLL for (int n = 0; n < LINES_N / 2; ++n) {
        uvec4 first = decode_w_vector(w_ahead[slot * LINES_N + 2 * n]);
        uvec4 second = decode_w_vector(w_ahead[slot * LINES_N + 2 * n + 1]);
        Right right;
        FILL(right, first[k], first[k + 1], second[k], second[k + 1])
        sums[m * (LINES_N / 2) + n] = coopMatMulAdd(left, right, sums[m * (LINES_N / 2) + n]);
      }
    }
  }
}

vec4 own_sums(int item) {
  int f = item / 2, e = item % 2 * 2;
  return vec4(sums[f][e], sums[f][e + 1], sums[f][e + 4], sums[f][e + 5]);
}

ivec2 item_position(int item) {
  int lower = peel(item, 2);
  int n = peel(item, LINES_N / 2);
  return ivec2((part.x * LINES_M + item * 2 + lower) * 8 + quad, part.y * LINES_N * 8 + n * 16 + quad_lane * 4);
}

void fetch_operands() {
  UNROLL for (int i = 0; i < THREAD_ITEMS; ++i) {
    ivec2 position = item_position(min(i * SPLIT_K + part.z, ITEMS - 1));
    operands[i] = load_operands(tile, position.x, position.y);
  }
}

void main() {
  tile = this_tile();
  int subgroup = int(gl_SubgroupID), lane = int(gl_SubgroupInvocationID);
  quad = lane >> 2;
  quad_lane = lane & 3;
  int within = remainder(subgroup, SPLIT_M * SPLIT_N) * 32 + lane;
  part.x = peel(subgroup, SPLIT_M);
  part.y = peel(subgroup, SPLIT_N);
  part.z = SPLIT_K == 1 ? 0 : subgroup;
  UNROLL for (int i = 0; i < LINES_M; ++i) rows[i] = find_row(tile, (part.x * LINES_M + i) * 8 + quad);
  UNROLL for (int i = 0; i < LINES_N; ++i) {
    columns[i] = find_column(tile, part.y * LINES_N * 8 + i / 2 * 16 + (quad >> 1) * 4 + i % 2 * 2 + (quad & 1));
  }
  UNROLL for (int slot = 0; slot < PREFETCH; ++slot) fetch(slot, slot);
  if (THREAD_ITEMS <= 4 || STEPS == PREFETCH) fetch_operands();
  UNROLL for (int i = 0; i < ITEMS / 2; ++i) sums[i] = Sums(0.0);

  const int STEADY = (STEPS - PREFETCH) / PREFETCH * PREFETCH;
  [[dont_unroll]] for (int first = 0; first < STEADY; first += PREFETCH) {
    UNROLL for (int slot = 0; slot < PREFETCH; ++slot) {
      multiply(slot);
      fetch(slot, first + slot + PREFETCH);
    }
  }
  UNROLL for (int step = STEADY; step < STEPS; ++step) {
    multiply(step % PREFETCH);
    if (step + PREFETCH < STEPS) fetch(step % PREFETCH, step + PREFETCH);
  }
  if (THREAD_ITEMS > 4 && STEPS != PREFETCH) fetch_operands();
  guard_gathered();

  const int SLICE = THREADS / SPLIT_K;
  if (SPLIT_K > 1) {
    UNROLL for (int i = 0; i < ITEMS; ++i) staging[i * THREADS + part.z * SLICE + within] = own_sums(i);
    barrier();
  }
  UNROLL for (int i = 0; i < THREAD_ITEMS; ++i) {
    int item = i * SPLIT_K + part.z;
    ivec2 position = item_position(item);
    int count = result_count(tile, position.x, position.y);
    if (item >= ITEMS || count <= 0) continue;
    vec4 total = SPLIT_K == 1 ? own_sums(i) : staging[item * THREADS + within];
    UNROLL for (int k = 1; k < SPLIT_K; ++k) total += staging[item * THREADS + k * SLICE + within];
    y_store4(y_index(output_coordinates(tile, position.x, position.y)), count, apply_epilogue(as_word(total), operands[i]));
  }
}
