// A normalisation of x's rows, inside the product that reads them. The host has folded its factors into the weights and
// has centred each column of those, which subtracts a row's mean. So a row's sums only need dividing by its deviation,
// which lanes gather from the loads that they make anyway.
//
// Gives: `add_moments` for a slot, `end_share_of_moments`, `publish_moments`, and after a barrier `normalised`.
#ifndef GEMM_QUADS_MOMENTS_GLSL
#define GEMM_QUADS_MOMENTS_GLSL
#include "gemm/quads_loads.glsl"

OPTION(bool, SUBTRACT_MEAN, false);
OPTION(float, EPSILON, 0.0);
OPTION(float, PER_CHANNEL, 1.0);  // The reciprocal of their number.

// For each row that the lane loads, the sum and the sum of squares: of its own part of this share, and of those before.
vec2 own_moments[2 * X_BLOCKS], moments[2 * X_BLOCKS];

void start_moments() {
  if (NORMALISES) UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) own_moments[i] = moments[i] = vec2(0);
}

void add_moments(int slot) {
  if (NORMALISES) UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) {
    uvec4 vector = x_ahead[slot * 2 * X_BLOCKS + i];
    UNROLL for (int j = 0; j < 8; ++j) {
      float value = as_float(widen(j < 4 ? vector.xy : vector.zw, ELEMENT_TYPE)[j % 4]);
      own_moments[i] = vec2(own_moments[i].x + value, fma(value, value, own_moments[i].y));
    }
  }
}

void end_share_of_moments() {
  if (NORMALISES) UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) {
    vec2 own = own_moments[i];
    own += vec2(exchange(own.x, 1), exchange(own.y, 1));
    moments[i] += own + vec2(exchange(own.x, 2), exchange(own.y, 2));
    own_moments[i] = vec2(0);
  }
}

// They lie behind the rest of `staging`, two words each.
#define MOMENT(share, row, which) staging[SHARED_VECTORS + quotient((share) * TILE_M + (row), 2)][((row) & 1) * 2 + (which)]

void publish_moments() {
  if (NORMALISES) if (quad_lane < 2 && (STAGED || part.y == 0)) UNROLL for (int i = 0; i < 2 * X_BLOCKS; ++i) {
    MOMENT(part.z, x_block(i / 2) * 16 + i % 2 * 8 + quad, quad_lane) = as_word(quad_lane == 0 ? moments[i].x : moments[i].y);
  }
}

uvec4 normalised(uvec4 results, int row) {
  if (!NORMALISES) return results;
  vec2 total = vec2(0);
  UNROLL for (int k = 0; k < SPLIT_K; ++k) total += as_float(uvec2(MOMENT(k, row, 0), MOMENT(k, row, 1)));
  float mean = SUBTRACT_MEAN ? total.x * PER_CHANNEL : 0.0, variance = fma(total.y, PER_CHANNEL, -mean * mean);
  // Rounded weights don't cancel a mean exactly, which would show in a row whose elements are all the same.
  const float LEAST_SPREAD = 1.0 / (1 << 20);
  return as_word(as_float(results) * (variance < LEAST_SPREAD * mean * mean ? 0.0 : inversesqrt(variance + EPSILON)));
}

#endif
