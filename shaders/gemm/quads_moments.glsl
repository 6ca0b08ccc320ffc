// A normalisation of x's rows, inside the product that reads them. The host has folded its factors into the weights and
// has centred each column of those, which subtracts a row's mean. So a row's sums only need dividing by its deviation,
// which lanes gather from the loads that they make anyway.
//
// Neither rounded weights nor a sum of squares can cancel a mean that dwarfs the deviation. So a row that seems to have
// one is first shifted by one of its own elements, its pivot.
//
// Gives: `fetch_pivots` before the first loads and `start_moments` after them, `add_moments` before a slot is used,
// `end_share_of_moments`, `publish_moments`, and after a barrier `normalised`.
#ifndef GEMM_QUADS_MOMENTS_GLSL
#define GEMM_QUADS_MOMENTS_GLSL
#include "gemm/quads_loads.glsl"

OPTION(bool, SUBTRACT_MEAN, false);
OPTION(float, EPSILON, 0.0);
OPTION(float, PER_CHANNEL, 1.0);  // The reciprocal of their number.

// For each row that the lane loads, the sum and the sum of squares: of its own part of this share, and of those before.
vec2 own_moments[X_ROWS], moments[X_ROWS];

// With two quads to a row, each has every other slice. A generic build gets their bits by taking turns between two sums.
#if REPLAYS_SHARES
SIZE(bool, HAD_TWO_QUADS);
vec2 other_moments[X_ROWS];
#endif

uvec4 first_vectors[X_ROWS];
uint pivots[X_ROWS];  // Each in both halves of a word.

void fetch_pivots() {
  if (SUBTRACT_MEAN) UNROLL for (int i = 0; i < X_ROWS; ++i) first_vectors[i] = load_x_vector(rows[i], 0);
}

// Zero, unless all eight have one sign. It is then among the smallest, so that no outlier can become it.
uint pivot_of(uvec4 pairs) {
  const uint SIGNS = 0x80008000u;
  bool have_one_sign = ((pairs.x | pairs.y | pairs.z | pairs.w) & SIGNS) == 0u || (pairs.x & pairs.y & pairs.z & pairs.w & SIGNS) == SIGNS;
  return have_one_sign ? (min(min(pairs.x, pairs.y), min(pairs.z, pairs.w)) >> 16) * 0x10001u : 0u;
}

void start_moments() {
  if (NORMALISES) UNROLL for (int i = 0; i < X_ROWS; ++i) own_moments[i] = moments[i] = vec2(0);
#if REPLAYS_SHARES
  UNROLL for (int i = 0; i < X_ROWS; ++i) other_moments[i] = vec2(0);
#endif
  if (SUBTRACT_MEAN) UNROLL for (int i = 0; i < X_ROWS; ++i) pivots[i] = pivot_of(first_vectors[i]);
}

uvec2 shifted(uvec2 pairs, uint pivot) {
  if (ELEMENT_TYPE == BF16) return narrow(as_word(as_float(widen(pairs, BF16)) - as_float(pivot << 16)), BF16);
  return uvec2(packFloat2x16(unpackFloat2x16(pairs.x) - unpackFloat2x16(pivot)), packFloat2x16(unpackFloat2x16(pairs.y) - unpackFloat2x16(pivot)));
}

void add_moments(int slot, int turn) {
  if (NORMALISES) UNROLL for (int i = 0; i < X_ROWS; ++i) {
    uvec4 vector = x_ahead[slot * X_ROWS + i];
    if (SUBTRACT_MEAN) {
      uint pivot = within_depth(x_depth_at(turn)) ? pivots[i] : 0u;
      x_ahead[slot * X_ROWS + i] = vector = uvec4(shifted(vector.xy, pivot), shifted(vector.zw, pivot));
    }
    UNROLL for (int j = 0; j < 8; ++j) {
      float value = as_float(widen(j < 4 ? vector.xy : vector.zw, ELEMENT_TYPE)[j % 4]);
      own_moments[i] = vec2(own_moments[i].x + value, fma(value, value, own_moments[i].y));
    }
#if REPLAYS_SHARES
    vec2 own = own_moments[i];
    own_moments[i] = HAD_TWO_QUADS ? other_moments[i] : own;
    other_moments[i] = HAD_TWO_QUADS ? own : vec2(0);
#endif
  }
}

vec2 with_neighbour(vec2 own, int distance) { return own + vec2(exchange(own.x, distance), exchange(own.y, distance)); }
vec2 of_quad(vec2 own) { return with_neighbour(with_neighbour(own, 1), 2); }

void end_share_of_moments() {
  if (NORMALISES) UNROLL for (int i = 0; i < X_ROWS; ++i) {
    moments[i] += ROW_LANES == 8 ? with_neighbour(of_quad(own_moments[i]), 4) : of_quad(own_moments[i]);
#if REPLAYS_SHARES
    moments[i] += of_quad(other_moments[i]);
#endif
    own_moments[i] = vec2(0);
  }
}

// They lie behind the rest of `staging`, two words each.
#define MOMENT(share, row, which) staging[SHARED_VECTORS + quotient((share) * TILE_M + (row), 2)][((row) & 1) * 2 + (which)]

void publish_moments() {
  // A shift can take an element out of fp16's range.
  if (SUBTRACT_MEAN && ELEMENT_TYPE == FP16) UNROLL for (int i = 0; i < X_ROWS; ++i) {
    if (pivots[i] != 0u && isinf(moments[i].y)) overflowed = 1u;
  }
  if (NORMALISES) if (remainder(lane, ROW_LANES) < 2 && (STAGED || part.y == 0)) UNROLL for (int i = 0; i < X_ROWS; ++i) {
    MOMENT(STAGED ? 0 : part.z, x_row(i), quad_lane) = as_word(quad_lane == 0 ? moments[i].x : moments[i].y);
  }
}

uvec4 normalised(uvec4 results, int row) {
  if (!NORMALISES) return results;
  vec2 total = vec2(0);
  UNROLL for (int k = 0; k < (STAGED ? 1 : SPLIT_K); ++k) total += as_float(uvec2(MOMENT(k, row, 0), MOMENT(k, row, 1)));
  float mean = SUBTRACT_MEAN ? total.x * PER_CHANNEL : 0.0, variance = fma(total.y, PER_CHANNEL, -mean * mean);
  return as_word(as_float(results) * inversesqrt(abs(variance) + EPSILON));
}

#endif
