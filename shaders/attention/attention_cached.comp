#version 450
#extension GL_GOOGLE_include_directive : require
// Attention of one query over a cache and then the new keys. The cache's length is data, so one pipeline serves all.
// Keys come THREADS at a time. First each thread scores one. Then the threads form teams, each of which weighs some of
// the values, four features a thread, under a running softmax of its own. At the end the teams' sums are merged.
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
PARAMETER(int, IN_FLIGHT);  // Loads that a thread issues before it waits. It divides TEAM.

const int TEAMS = THREADS / TEAM;
const float LOWEST_SCORE = -3.402823466e38;

shared float scores[THREADS];
shared vec4 team_sums[THREADS];
shared vec2 team_softmax[TEAMS];

int batch, head, query, feature, total_keys;
float peak = LOWEST_SCORE, total_weight = 0.0;
vec4 weighted = vec4(0.0);

float product_with(bool cached, int key) {
  float product = 0.0;
  for (int first = 0; first < DEPTH; first += 4 * IN_FLIGHT) {
    UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
      int from = min(first + 4 * i, (DEPTH - 1) / 4 * 4), lanes = min(4, DEPTH - from);
      Coordinates c = at(batch, quotient(head, HEADS_PER_KEY), key, from);
      vec4 terms = cached ? past_k_float4(past_k_index(c), lanes) : k_float4(k_index(c), lanes);
      terms *= q_float4(q_index(at(batch, head, query, from)), lanes);
      product += dot(mix(vec4(0.0), terms, lessThan(ivec4(0, 1, 2, 3), ivec4(DEPTH - first - 4 * i))), vec4(1.0));
    }
  }
  return product;
}

// Weighs IN_FLIGHT values from `first` on. Their scores start at `place`.
void weigh(bool cached, int first, int count, int place) {
  vec4 values[IN_FLIGHT];
  float highest = peak;
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
    Coordinates c = at(batch, quotient(head, HEADS_PER_KEY), min(first + i, count - 1), feature);
    int lanes = min(4, WIDTH - feature);
    values[i] = cached ? past_v_float4(past_v_index(c), lanes) : v_float4(v_index(c), lanes);
    highest = max(highest, scores[place + i]);
  }
  float kept = exp(peak - highest);
  peak = highest;
  total_weight *= kept;
  weighted *= kept;
  UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
    float weight = first + i < count ? exp(scores[place + i] - peak) : 0.0;
    total_weight += weight;
    weighted += weight * values[i];
  }
}

// `earlier` keys come before these `count`.
void attend(bool cached, int earlier, int count) {
  for (int first = 0; first < count; first += THREADS) {
    int key = first + thread_index();
    float score = LOWEST_SCORE;
    if (key < count) {
      int column = earlier + key - (total_keys - MASKED_KEYS);
      float bias = mask_float(mask_index(at(batch, head, query, max(column, 0))));
      score = product_with(cached, key) * SCALE + (column < 0 ? 0.0 : bias);
    }
    scores[thread_index()] = score;
    barrier();
    int end = min(THREADS, count - first);
    for (int place = quotient(thread_index(), TEAM) * IN_FLIGHT; place < end; place += TEAMS * IN_FLIGHT) {
      weigh(cached, first + place, count, place);
    }
    barrier();
  }
}

void main() {
  int group = group_index(), member = remainder(thread_index(), TEAM);
  int own_feature = 4 * (peel(group, DIVIDE_UP(WIDTH, 4 * TEAM)) * TEAM + member);
  feature = min(own_feature, (WIDTH - 1) / 4 * 4);
  head = peel(group, HEADS);
  query = peel(group, QUERIES);
  batch = group;
  int cached = clamp(int(past_length_load(past_length_index(at(0, 0)))), 0, CAPACITY);
  total_keys = cached + NEW_KEYS;

  attend(true, 0, cached);
  attend(false, cached, NEW_KEYS);

  team_sums[thread_index()] = weighted;
  if (member == 0) team_softmax[quotient(thread_index(), TEAM)] = vec2(peak, total_weight);
  barrier();
  if (thread_index() >= TEAM || own_feature >= WIDTH) return;
  for (int team = 1; team < TEAMS; ++team) peak = max(peak, team_softmax[team].x);
  total_weight = 0.0;
  weighted = vec4(0.0);
  for (int team = 0; team < TEAMS; ++team) {
    float share = exp(team_softmax[team].x - peak);
    total_weight += share * team_softmax[team].y;
    weighted += share * team_sums[team * TEAM + member];
  }
  y_store4(y_index(at(batch, head, query, feature)), min(4, WIDTH - feature), as_word(weighted / total_weight));
}
