#version 450
#extension GL_GOOGLE_include_directive : require
// Attention for few queries, all in registers: each subgroup loads the keys and values that it multiplies. A small
// problem also divides the keys among subgroups, which meet at the end.
#pragma builds matrix bfloat emulated
#define SUM_BLOCKS (4 * DIVIDE_UP(WIDTH, 64))
#include "attention/online_softmax.glsl"

PARAMETER(int, MET_ROWS);  // Of a lane's, that fit in shared memory at once.

const int SLICES = DIVIDE_UP(DEPTH, 32);
const int SPANS = DIVIDE_UP(WIDTH, 64);  // A quad loads 8 features of a span, and a lane's sums are 16 neighbours.
const int ITEMS = ROWS * SPANS * 4;      // Fours of those.
DERIVED int STEP_KEYS = SPLIT * KEY_BLOCKS * 16;

const int MET_ITEMS = MET_ROWS * SPANS * 4;
shared vec4 met_sums[MOST_SPLIT > 1 ? MET_ITEMS * THREADS : 1];
shared vec2 met_totals[MOST_SPLIT > 1 ? MET_ROWS * THREADS / 4 : 1];

uvec4 queries[ROWS * SLICES], keys[2 * MOST_KEY_BLOCKS * SLICES], values[4 * MOST_KEY_BLOCKS * SPANS];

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

void score(int first_key) {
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
    note_scores(products, row / 2, block, first_key, KEYS % STEP_KEYS != 0);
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
      fill(left, weights_fragment(m, block));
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
      float rescale = WEIGHT(met_totals[first_total + i * 8].x, most);
      total += rescale * met_totals[first_total + i * 8].y;
      sum += rescale * met_sums[item * THREADS + first_seat + i * 32];
    }
    store(first_row * SPANS * 4 + item, sum / total);
  }
}

void main() {
  start_softmax();
  UNROLL for (int i = 0; i < ROWS * SLICES; ++i) LOAD_SLICE(queries[i], q, head, min(query_of(i / SLICES), QUERIES - 1), i % SLICES)
  [[dont_unroll]] for (int step = 0; step < DIVIDE_UP(KEYS, STEP_KEYS); ++step) {
    int first_key = step * STEP_KEYS + part * KEY_BLOCKS * 16;
    fetch_keys(first_key);
    fetch_values(first_key);
    if (SPLIT > 1) barrier();  // The compiler puts no load off past it.
    score(first_key);
    raise_largest(0.0);
    weigh();
    add_weights();
    UNROLL for (int block = 0; block < MOST_KEY_BLOCKS; ++block) IF_USED(block) mix_values(block);
  }

  end_softmax();
  if (SPLIT > 1) {
    // No loop that holds a barrier is unrolled.
#define MEET(row) if (ROWS > row) if (row % MET_ROWS == 0) finish_together(row);
    MEET(0) MEET(1) MEET(2) MEET(3)
  } else {
    UNROLL for (int item = 0; item < ITEMS; ++item) store(item, own_sums(item) / totals[item / (4 * SPANS)]);
  }
}
