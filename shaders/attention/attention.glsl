// What the attention kernels are given. All tensors are (batch, head, position, feature).
#ifndef ATTENTION_ATTENTION_GLSL
#define ATTENTION_ATTENTION_GLSL
#include "common/tensor.glsl"

OUTPUT(y, 1)
INPUT(q, 2)
INPUT(k, 3)
INPUT(v, 4)
OPTIONAL_INPUT(mask, 5)
SIZE(int, HEADS);
PARAMETER(int, HEADS_PER_KEY);
SIZE(int, QUERIES);
SIZE(int, KEYS);
PARAMETER(int, DEPTH);  // Features of a query or a key,
PARAMETER(int, WIDTH);  // and of a value. Both are multiples of 8, or on quads of 4.
PARAMETER(float, SCALE);
PARAMETER(bool, MASKED);

const float LOWEST_SCORE = -3.402823466e38;

int batch, head;

// Scaling a score can wait until it is raised to a power, which needs a factor anyway, if nothing is added to it.
#define SCALES_LATE (!MASKED && SCALE > 0.0)

// The ratio of two scores' weights.
#define WEIGHT(score, largest) exp2(((score) - (largest)) * (1.442695041 * (SCALES_LATE ? SCALE : 1.0)))

// A query's products with four keys, as WEIGHT takes them. Keys past the last get a weight of zero.
vec4 scores_of(vec4 products, int query, int key, bool may_pass_the_end) {
  vec4 scores = SCALES_LATE ? products : products * SCALE;
  if (MASKED) {
    int from = min(key, (KEYS - 1) / 4 * 4);
    scores = fma(products, vec4(SCALE), mask_float4(mask_index(at(batch, head, min(query, QUERIES - 1), from)), min(4, KEYS - from)));
  }
  return may_pass_the_end ? mix(vec4(as_float(0xFF800000u)), scores, lessThan(ivec4(0, 1, 2, 3), ivec4(KEYS - key))) : scores;
}

float largest_of(float most, vec4 scores) { return max(max(most, max(scores.x, scores.y)), max(scores.z, scores.w)); }

#endif
