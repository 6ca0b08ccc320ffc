#version 450
#extension GL_GOOGLE_include_directive : require
// Attention in one pass over the keys, all in registers (see quads.glsl). A subgroup owns blocks of 16 queries, and
// keeps their softmax up to date by rescaling its sums whenever a larger score turns up. A small problem also divides
// the keys among subgroups, which meet at the end.
#pragma builds matrix bfloat emulated
#define SUM float
#include "common/quads.glsl"
#include "attention/attention.glsl"

PARAMETER(int, QUERY_BLOCKS);  // Of a subgroup.
SIZE(int, KEY_BLOCKS);         // In one of its steps.
SIZE(int, SPLIT);              // Subgroups that divide the keys.
PARAMETER(int, MET_ROWS);      // Of a lane's, that fit in shared memory at once.
PARAMETER(bool, PREFETCH);     // The next step's keys are loaded as soon as this one's are used.
#if GENERIC
PARAMETER(int, MOST_KEY_BLOCKS);
PARAMETER(int, MOST_SPLIT);
#define IF_USED(block) if ((block) < KEY_BLOCKS)
#else
#define MOST_KEY_BLOCKS KEY_BLOCKS
#define MOST_SPLIT SPLIT
#define IF_USED(block)
#endif

const int ROWS = 2 * QUERY_BLOCKS;  // The queries that a lane has a part of.
const int SLICES = DIVIDE_UP(DEPTH, 32);
const int SPANS = DIVIDE_UP(WIDTH, 64);  // A quad loads 8 features of a span, and a lane's sums are 16 neighbours.
const int ITEMS = ROWS * SPANS * 4;      // Fours of those.
DERIVED int STEP_KEYS = SPLIT * KEY_BLOCKS * 16;

const int MET_ITEMS = MET_ROWS * SPANS * 4;
shared vec4 met_sums[MOST_SPLIT > 1 ? MET_ITEMS * THREADS : 1];
shared vec2 met_totals[MOST_SPLIT > 1 ? MET_ROWS * THREADS / 4 : 1];

int first_query, part, quad, quad_lane;
uvec4 queries[ROWS * SLICES], keys[2 * MOST_KEY_BLOCKS * SLICES], values[4 * MOST_KEY_BLOCKS * SPANS];
vec4 weights[ROWS * MOST_KEY_BLOCKS];
float largest[ROWS], totals[ROWS];
QuadSums(float) sums[QUERY_BLOCKS * SPANS * 4];

int query_of(int row) { return first_query + row * 8 + quad; }

// Heads of an odd multiple of four features are loaded four at a time.
#define LOAD_SLICE(vector, t, t_head, position, slice)                                                   \
  {                                                                                                      \
    int feature = (slice) * 32 + quad_lane * 8, first = t##_index(at(batch, t_head, position, 0));       \
    vector = uvec4(0u);                                                                                  \
    if (DEPTH % 8 == 0) {                                                                                \
      if (DEPTH % 32 == 0 || feature < DEPTH) vector = t##_quads.data[quotient(first, 8) + feature / 8]; \
    } else {                                                                                             \
      if (feature < DEPTH) vector.xy = t##_pairs.data[quotient(first + feature, 4)];                     \
      if (feature + 4 < DEPTH) vector.zw = t##_pairs.data[quotient(first + feature, 4) + 1];             \
    }                                                                                                    \
  }

// Keys are dealt to a fragment's lines in the order that gives each lane four neighbours. Those past the end repeat it.
void fetch_keys(int first_key) {
  int key_head = quotient(head, HEADS_PER_KEY);
  UNROLL for (int i = 0; i < 2 * MOST_KEY_BLOCKS * SLICES; ++i) IF_USED(i / (2 * SLICES)) {
    int line = i / SLICES, key = first_key + line / 2 * 16 + quad / 2 * 4 + line % 2 * 2 + quad % 2;
    LOAD_SLICE(keys[i], k, key_head, min(key, KEYS - 1), i % SLICES)
  }
}

void fetch_values(int first_key) {
  int key_head = quotient(head, HEADS_PER_KEY);
  UNROLL for (int i = 0; i < 4 * MOST_KEY_BLOCKS * SPANS; ++i) IF_USED(i / (4 * SPANS)) {
    int key = first_key + i / (4 * SPANS) * 16 + quad_lane * 4 + i % 4, feature = i / 4 % SPANS * 64 + quad * 8;
#define VALUE_INDEX(first, count) quotient(v_index(at(batch, key_head, min(key, KEYS - 1), min(first, WIDTH - count))), count)
    if (WIDTH % 8 == 0) values[i] = v_quads.data[VALUE_INDEX(feature, 8)];
    else values[i] = uvec4(v_pairs.data[VALUE_INDEX(feature, 4)], v_pairs.data[VALUE_INDEX(feature + 4, 4)]);
  }
}

void score(int first_key, bool may_pass_the_end) {
  UNROLL for (int i = 0; i < QUERY_BLOCKS * MOST_KEY_BLOCKS; ++i) IF_USED(i % MOST_KEY_BLOCKS) {
    int row = i / MOST_KEY_BLOCKS * 2, block = i % MOST_KEY_BLOCKS;
    QuadSums(float) products = no_sums(float);
    UNROLL for (int d = 0; d < 2 * SLICES; ++d) {
      QuadLeft(HALF, 16) left;
      QuadRight(HALF, 16) right;
      fill(left, half_of(queries[row * SLICES + d / 2], queries[(row + 1) * SLICES + d / 2], d % 2));
      fill(right, half_of(keys[2 * block * SLICES + d / 2], keys[(2 * block + 1) * SLICES + d / 2], d % 2));
      products = multiply_add(left, right, products);
    }
    UNROLL for (int j = 0; j < 2; ++j) {
      weights[(row + j) * MOST_KEY_BLOCKS + block] =
          scores_of(row_of(products, j), query_of(row + j), first_key + block * 16 + quad_lane * 4, may_pass_the_end);
    }
  }
}

void weigh(int row) {
  float most = largest[row];
  UNROLL for (int i = 0; i < MOST_KEY_BLOCKS; ++i) IF_USED(i) most = largest_of(most, weights[row * MOST_KEY_BLOCKS + i]);
  UNROLL for (int distance = 1; distance < 4; distance *= 2) most = max(most, exchange(most, distance));
  float rescale = exp(largest[row] - most);
  largest[row] = most;
  totals[row] *= rescale;
  UNROLL for (int i = 0; i < 16 * SPANS; ++i) sums[row / 2 * 4 * SPANS + i / 4][row % 2 * 4 + i % 4] *= rescale;
  UNROLL for (int i = row * MOST_KEY_BLOCKS; i < (row + 1) * MOST_KEY_BLOCKS; ++i) IF_USED(i % MOST_KEY_BLOCKS) {
    weights[i] = exp(weights[i] - most);
    totals[row] += weights[i].x + weights[i].y + weights[i].z + weights[i].w;
  }
}

// Word e of four keys' values, transposed, is a fragment whose lines q and q + 8 are the features 8q + 2e and the next.
void mix_values(int block) {
  UNROLL for (int e = 0; e < 4 * SPANS; ++e) {
    int first = (block * SPANS + e / 4) * 4;
    uvec2 even = uvec2(values[first][e % 4], values[first + 2][e % 4]), odd = uvec2(values[first + 1][e % 4], values[first + 3][e % 4]);
    QuadRight(HALF, 16) right;
    fill(right, uvec4(even & 0xFFFFu | odd << 16, even >> 16 | odd & 0xFFFF0000u));
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) {
      QuadLeft(HALF, 16) left;
      fill(left, uvec4(narrow(as_word(weights[2 * m * MOST_KEY_BLOCKS + block]), HALF_TYPE), narrow(as_word(weights[(2 * m + 1) * MOST_KEY_BLOCKS + block]), HALF_TYPE)));
      sums[m * 4 * SPANS + e] = multiply_add(left, right, sums[m * 4 * SPANS + e]);
    }
  }
}

vec4 own_sums(int item) {
  int row = item / (4 * SPANS), first = row / 2 * 4 * SPANS + item / 4 % SPANS * 4 + item % 2 * 2;
  vec4 a = row_of(sums[first], row % 2), b = row_of(sums[first + 1], row % 2);
  return item % 4 < 2 ? vec4(a.xz, b.xz) : vec4(a.yw, b.yw);
}

void store(int item, vec4 results) {
  int query = query_of(item / (4 * SPANS)), feature = item / 4 % SPANS * 64 + quad_lane * 16 + item % 4 * 4;
  if (query < QUERIES && feature < WIDTH) y_store4(y_index(at(batch, head, query, feature)), 4, as_word(results));
}

void finish_together(int first_row) {
  int seat = subgroup_index() * 32 + lane_index(), first_seat = seat - part * 32;
  if (first_row > 0) barrier();
  UNROLL for (int item = 0; item < MET_ITEMS; ++item) met_sums[item * THREADS + seat] = own_sums(first_row * SPANS * 4 + item);
  if (quad_lane == 0) {
    UNROLL for (int i = 0; i < MET_ROWS; ++i) met_totals[(i * THREADS + seat) / 4] = vec2(largest[first_row + i], totals[first_row + i]);
  }
  barrier();
  UNROLL for (int turn = 0; turn < DIVIDE_UP(MET_ITEMS, SPLIT); ++turn) {
    int item = turn * SPLIT + part, first_total = (item / (4 * SPANS) * THREADS + first_seat) / 4;
    if (item >= MET_ITEMS) break;
    float most = LOWEST_SCORE, total = 0;
    UNROLL for (int i = 0; i < SPLIT; ++i) most = max(most, met_totals[first_total + i * 8].x);
    vec4 sum = vec4(0);
    UNROLL for (int i = 0; i < SPLIT; ++i) {
      float rescale = exp(met_totals[first_total + i * 8].x - most);
      total += rescale * met_totals[first_total + i * 8].y;
      sum += rescale * met_sums[item * THREADS + first_seat + i * 32];
    }
    store(first_row * SPANS * 4 + item, sum / total);
  }
}

void take_step(int step, bool may_pass_the_end) {
  int first_key = step * STEP_KEYS + part * KEY_BLOCKS * 16;
  if (!PREFETCH) fetch_keys(first_key);
  fetch_values(first_key);
  if (SPLIT > 1 && !PREFETCH) barrier();  // The compiler puts no load off past it.
  score(first_key, may_pass_the_end);
  if (PREFETCH) fetch_keys(first_key + STEP_KEYS);
  UNROLL for (int row = 0; row < ROWS; ++row) weigh(row);
  UNROLL for (int block = 0; block < MOST_KEY_BLOCKS; ++block) IF_USED(block) mix_values(block);
}

void main() {
  const int OWNERS = THREADS / 32 / SPLIT;
  batch = group_index();
  int owner = subgroup_index();
  part = peel(owner, SPLIT);
  first_query = (peel(batch, DIVIDE_UP(QUERIES, OWNERS * ROWS * 8)) * OWNERS + owner) * ROWS * 8;
  head = peel(batch, HEADS);
  quad = quotient(lane_index(), 4);
  quad_lane = remainder(lane_index(), 4);
  UNROLL for (int i = 0; i < ROWS * SLICES; ++i) LOAD_SLICE(queries[i], q, head, min(query_of(i / SLICES), QUERIES - 1), i % SLICES)
  UNROLL for (int i = 0; i < QUERY_BLOCKS * SPANS * 4; ++i) sums[i] = no_sums(float);
  UNROLL for (int row = 0; row < ROWS; ++row) {
    largest[row] = LOWEST_SCORE;
    totals[row] = 0;
  }

  // A long loop is worth a second copy of its code, for the one step that has to look for the end.
  if (PREFETCH) {
    fetch_keys(part * KEY_BLOCKS * 16);
    [[dont_unroll]] for (int step = 0; step < KEYS / STEP_KEYS; ++step) take_step(step, false);
    if (KEYS % STEP_KEYS != 0) take_step(KEYS / STEP_KEYS, true);
  } else {
    [[dont_unroll]] for (int step = 0; step < DIVIDE_UP(KEYS, STEP_KEYS); ++step) take_step(step, KEYS % STEP_KEYS != 0);
  }

  UNROLL for (int i = 0; i < 2 * ROWS; ++i) totals[i / 2] += exchange(totals[i / 2], 1 + i % 2);
  if (SPLIT > 1) {
    // No loop that holds a barrier is unrolled.
#define MEET(row) if (ROWS > row) if (row % MET_ROWS == 0) finish_together(row);
    MEET(0) MEET(1) MEET(2) MEET(3)
  } else {
    UNROLL for (int item = 0; item < ITEMS; ++item) store(item, own_sums(item) / totals[item / (4 * SPANS)]);
  }
}
