#version 450
#extension GL_GOOGLE_include_directive : require
// Attention of one query over a cache and the new keys. The cache's length is data, so one pipeline serves all.
// The threads form teams, each of which takes some of the keys, four features a thread, under a running softmax of its
// own. A key and its value are loaded together, so that memory is waited for once. At the end the teams' sums are merged.
// Tensors are (batch, head, position, feature).
#include "common/tensor.glsl"

OUTPUT(y, 1)
INPUT(q, 2)
INPUT(k, 3)
INPUT(v, 4)
INPUT(mask, 5)
INPUT(past_k, 6)
INPUT(past_v, 7)
INPUT(past_length, 8)
OPTIONAL_INPUT(q_cos, 9)
OPTIONAL_INPUT(q_sin, 10)
OPTIONAL_INPUT(k_cos, 11)
OPTIONAL_INPUT(k_sin, 12)
OPTION(bool, ROTATES, false);  // The query and the new keys are turned as they are read. DEPTH is a multiple of 8.
PARAMETER(int, HEADS);
PARAMETER(int, HEADS_PER_KEY);
SIZE(int, QUERIES);
SIZE(int, NEW_KEYS);
SIZE(int, MASKED_KEYS);  // The mask covers this many of the last keys.
SIZE(int, CAPACITY);
PARAMETER(int, DEPTH);  // Features of a query or a key,
PARAMETER(int, WIDTH);  // and of a value.
PARAMETER(float, SCALE);
PARAMETER(int, TEAM);       // A power of two. Values wider than a team can take are shared among workgroups.
PARAMETER(int, IN_FLIGHT);  // Keys that a team takes at a time. It is at most TEAM.

const int TEAMS = THREADS / TEAM, KEYS_AT_ONCE = TEAMS * IN_FLIGHT;
const int PITCH = KEYS_AT_ONCE + 1;  // It keeps a team's terms in different banks.
const float LOWEST_SCORE = -3.402823466e38;

shared float terms[TEAM * PITCH];  // Each member's share of each key's score.
shared float scores[KEYS_AT_ONCE];
shared vec4 team_sums[THREADS];
shared float team_peaks[TEAMS], team_weights[TEAMS];

int batch, head, query, member, feature;
float peak = LOWEST_SCORE, total_weight = 0.0;
vec4 weighted = vec4(0.0);

// Feature i of the first half turns with feature i of the second.
#define ROTATED(t)                                                                                      \
  vec4 t##_rotated(Coordinates c, int lanes) {                                                          \
    vec4 own = t##_float4(t##_index(c), lanes);                                                         \
    if (!ROTATES) return own;                                                                           \
    vec4 cosines = t##_cos_float4(t##_cos_index(c), 4), sines = t##_sin_float4(t##_sin_index(c), 4);    \
    bool in_first_half = c[5] < DEPTH / 2;                                                              \
    c[5] += in_first_half ? DEPTH / 2 : -DEPTH / 2;                                                     \
    return fma(t##_float4(t##_index(c), 4), in_first_half ? -sines : sines, own * cosines);             \
  }
ROTATED(q)
ROTATED(k)

// This member's terms of the scores of the keys from `first` on. They go to the places from `place` on.
void add_terms(bool cached, int first, int count, int place) {
  float sums[IN_FLIGHT];
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) sums[i] = 0.0;
  for (int start = 0; start < DEPTH; start += 4 * TEAM) {
    int from = min(start + 4 * member, (DEPTH - 1) / 4 * 4), lanes = min(4, DEPTH - from);
    bvec4 exists = lessThan(ivec4(0, 1, 2, 3), ivec4(DEPTH - start - 4 * member));
    vec4 features = q_rotated(at(batch, head, query, from), lanes);
    vec4 keys[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      Coordinates c = at(batch, quotient(head, HEADS_PER_KEY), min(first + i, count - 1), from);
      keys[i] = cached ? past_k_float4(past_k_index(c), lanes) : k_rotated(c, lanes);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) sums[i] += dot(mix(vec4(0.0), features * keys[i], exists), vec4(1.0));
  }
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) terms[member * PITCH + place + i] = sums[i];
}

// Only the first `count` exist. Their scores start at `place`.
void weigh(vec4 values[IN_FLIGHT], int count, int place) {
  float highest = peak;
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) highest = max(highest, scores[place + i]);
  float kept = exp(peak - highest);
  peak = highest;
  total_weight *= kept;
  weighted *= kept;
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
    float weight = i < count ? exp(scores[place + i] - peak) : 0.0;
    total_weight += weight;
    weighted += weight * values[i];
  }
}

// `later` keys come after these `count`.
void attend(bool cached, int count, int later) {
  int place = quotient(thread_index(), TEAM) * IN_FLIGHT;
  for (int first = 0; first < count; first += KEYS_AT_ONCE) {
    int key = first + thread_index(), column = MASKED_KEYS - later - count + min(key, count - 1);
    float bias = mask_float(mask_index(at(batch, head, query, max(column, 0))));
    vec4 values[IN_FLIGHT];
    if (first + place < count) {
      UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
        Coordinates c = at(batch, quotient(head, HEADS_PER_KEY), min(first + place + i, count - 1), feature);
        int lanes = min(4, WIDTH - feature);
        values[i] = cached ? past_v_float4(past_v_index(c), lanes) : v_float4(v_index(c), lanes);
      }
      add_terms(cached, first + place, count, place);
    }
    barrier();
    if (thread_index() < KEYS_AT_ONCE) {
      float product = 0.0;
      if (key < count) UNROLL for (int i = 0; i < TEAM; ++i) product += terms[i * PITCH + thread_index()];
      scores[thread_index()] = key < count ? product * SCALE + (column < 0 ? 0.0 : bias) : LOWEST_SCORE;
    }
    barrier();
    if (first + place < count) weigh(values, count - first - place, place);
  }
}

void main() {
  int group = group_index();
  member = remainder(thread_index(), TEAM);
  int own_feature = 4 * (peel(group, DIVIDE_UP(WIDTH, 4 * TEAM)) * TEAM + member);
  feature = min(own_feature, (WIDTH - 1) / 4 * 4);
  head = peel(group, HEADS);
  query = peel(group, QUERIES);
  batch = group;
  int cached = clamp(int(past_length_load(past_length_index(at(0, 0)))), 0, CAPACITY);

  attend(false, NEW_KEYS, 0);  // These need not wait for the length.
  attend(true, cached, NEW_KEYS);

  int own_team = quotient(thread_index(), TEAM);
  if (member == 0) team_peaks[own_team] = peak;
  barrier();
  float highest = peak;
  UNROLL for (int team = 0; team < TEAMS; ++team) highest = max(highest, team_peaks[team]);
  float share = exp(peak - highest);
  team_sums[thread_index()] = share * weighted;
  if (member == 0) team_weights[own_team] = share * total_weight;
  barrier();
  if (thread_index() >= TEAM || own_feature >= WIDTH) return;
  total_weight = 0.0;
  weighted = vec4(0.0);
  UNROLL for (int team = 0; team < TEAMS; ++team) {
    total_weight += team_weights[team];
    weighted += team_sums[team * TEAM + member];
  }
  y_store4(y_index(at(batch, head, query, feature)), min(4, WIDTH - feature), as_word(weighted / total_weight));
}
