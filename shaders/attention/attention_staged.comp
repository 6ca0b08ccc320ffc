#version 450
#extension GL_GOOGLE_include_directive : require
// Attention for many queries. A workgroup loads each key and value once, in whole cache lines, and its subgroups take
// their fragments from shared memory. That holds two slabs, which steps use in turn. Keys run a step ahead of values.
// DEPTH and WIDTH are multiples of 8.
#pragma builds matrix bfloat emulated
#define KEEPS_STEPS
#define SUM_BLOCKS DIVIDE_UP(WIDTH, 16)
#include "attention/online_softmax.glsl"

const float LEEWAY = 4096.0;  // Over many keys, a lane's weights in a step seldom come to this. It leaves fp16 some room.
const int DEPTH_BLOCKS = DIVIDE_UP(DEPTH, 16);
const int STEP_KEYS = SPLIT * KEY_BLOCKS * 16;
// A line is a key and then its value. An odd pitch spreads the lines over the banks.
const int KEY_VECTORS = 2 * DEPTH_BLOCKS, VALUE_VECTORS = 2 * SUM_BLOCKS, PITCH = KEY_VECTORS + VALUE_VECTORS + 1;
const int KEY_LOADS = DIVIDE_UP(STEP_KEYS * KEY_VECTORS, THREADS), VALUE_LOADS = DIVIDE_UP(STEP_KEYS * VALUE_VECTORS, THREADS);

// At the end, the subgroups that divide the keys meet in the same memory, a block at a time. A row takes its sums, and then its softmax.
const int MET_VECTORS = 2 * (SUM_BLOCKS + 1), OWNER_THREADS = THREADS / SPLIT;
const int SLABS = AT_MOST(KEYS, STEP_KEYS + 1) > STEP_KEYS ? 2 : 1;
const int SLAB_VECTORS = STEP_KEYS * PITCH, MEETING_VECTORS = (THREADS - OWNER_THREADS) * MET_VECTORS;
shared uvec4 staged[SLABS * SLAB_VECTORS > MEETING_VECTORS ? SLABS * SLAB_VECTORS : MEETING_VECTORS];

QuadLeft(HALF, 16) queries[QUERY_BLOCKS * DEPTH_BLOCKS];
uvec4 keys[KEY_LOADS], values[VALUE_LOADS];

void load_queries() {
  UNROLL for (int i = 0; i < QUERY_BLOCKS * DEPTH_BLOCKS; ++i) {
    uvec4 words;
    UNROLL for (int j = 0; j < 4; ++j) {
      int query = min(query_of(i / DEPTH_BLOCKS * 2 + j / 2), QUERIES - 1), feature = i % DEPTH_BLOCKS * 16 + j % 2 * 8;
      words[j] = feature < DEPTH ? q_words.data[quotient(q_index(at(batch, head, query, feature)), 2) + quad_lane] : 0u;
    }
    fill(queries[i], words);
  }
}

// A thread's i-th load of a step, as (vector, key). Spare threads repeat the last.
ivec2 place_of_load(int i, int vectors) {
  int index = i * THREADS + thread_index();
  if ((i + 1) * THREADS > STEP_KEYS * vectors) index = min(index, STEP_KEYS * vectors - 1);
  return ivec2(remainder(index, vectors), quotient(index, vectors));
}

// The last keys come first, so that no later step has to look for the end.
DERIVED int STEPS = DIVIDE_UP(KEYS, STEP_KEYS);
DERIVED int LAST_KEYS = (STEPS - 1) * STEP_KEYS;

// Keys past the end repeat the last, and so do features, which meet zeros in the queries or are never stored.
#define FETCH(t, vectors, features, place)                                                                       \
  {                                                                                                              \
    int key = may_pass_the_end ? min(place.y, KEYS - 1 - first_key) : place.y;                                   \
    int own = quotient(t##_index(at(batch, quotient(head, HEADS_PER_KEY), key, 0)), 8) + min(place.x, features / 8 - 1); \
    vectors[i] = t##_quads.data[own + first_key * (t##_stride4 / 8)];                                            \
  }

void fetch_keys(int first_key, bool may_pass_the_end) {
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) FETCH(k, keys, DEPTH, place_of_load(i, KEY_VECTORS))
}

void fetch_values(int first_key, bool may_pass_the_end) {
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) FETCH(v, values, WIDTH, place_of_load(i, VALUE_VECTORS))
}

int slab_of(int step) { return (step & 1) * SLAB_VECTORS; }

// A lane's scores are those of lines 2l, 2l + 1, 2l + 8 and 2l + 9, so these get four neighbouring keys.
int staged_at(ivec2 place) { return ((place.y & ~14) | (place.y & 2) << 2 | (place.y & 12) >> 1) * PITCH + place.x; }

void stage_keys(int step) {
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) staged[slab_of(step) + staged_at(place_of_load(i, KEY_VECTORS))] = keys[i];
}

void stage_values(int step) {
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) staged[slab_of(step) + KEY_VECTORS + staged_at(place_of_load(i, VALUE_VECTORS))] = values[i];
}

int own_lines(int step) { return slab_of(step) + part * KEY_BLOCKS * 16 * PITCH; }

void score(int step, int first_key, bool may_pass_the_end) {
  UNROLL for (int block = 0; block < KEY_BLOCKS; ++block) {
    QuadSums(float) products[QUERY_BLOCKS];
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) products[m] = no_sums(float);
    UNROLL for (int d = 0; d < DEPTH_BLOCKS; ++d) {
      QuadRight(HALF, 16) right;
      load_right(right, staged, own_lines(step) + block * 16 * PITCH + 2 * d, PITCH);
      UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) products[m] = multiply_add(queries[m * DEPTH_BLOCKS + d], right, products[m]);
    }
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) note_scores(products[m], m, block, first_key + part * KEY_BLOCKS * 16, may_pass_the_end);
  }
}

void mix_values(int step) {
  add_weights();
  UNROLL for (int block = 0; block < KEY_BLOCKS; ++block) {
    QuadLeft(HALF, 16) left[QUERY_BLOCKS];
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) fill(left[m], weights_fragment(m, block));
    UNROLL for (int e = 0; e < SUM_BLOCKS; ++e) {
      QuadRight(HALF, 16) right;
      load_right_turned(right, staged, own_lines(step) + block * 16 * PITCH + KEY_VECTORS + 2 * e, PITCH);
      UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) sums[m * SUM_BLOCKS + e] = multiply_add(left[m], right, sums[m * SUM_BLOCKS + e]);
    }
  }
}

// The latest even and odd step in which a weight grew too large. They lie in the first line's padding.
#define OUTGROWN_IN(step) staged[PITCH - 1][(step) & 1]

void score_first_step() {
  fetch_keys(LAST_KEYS, KEYS % STEP_KEYS != 0);
  fetch_values(LAST_KEYS, KEYS % STEP_KEYS != 0);
  load_queries();
  stage_keys(0);
  stage_values(0);
  if (thread_index() < 2) OUTGROWN_IN(thread_index()) = 0u;
  if (STEPS > 1) fetch_keys(0, false);
  barrier();
  score(0, LAST_KEYS, KEYS % STEP_KEYS != 0);
  if (STEPS > 1) {
    stage_keys(1);
    barrier();
  }
}

// Mixes the previous step's values, and weighs this step's keys. Returns whether `largest` may have to move for them.
bool take_step(int step) {
  int first_key = (step - 1) * STEP_KEYS;
  fetch_keys(min(step, STEPS - 2) * STEP_KEYS, false);
  fetch_values(first_key, false);
  mix_values(step - 1);
  score(step, first_key, false);
  weigh();
  bool outgrown = false;
  UNROLL for (int row = 0; row < ROWS; ++row) outgrown = outgrown || step_totals[row] >= LEEWAY;
  if (outgrown) OUTGROWN_IN(step) = uint(step);
  stage_keys(step + 1);
  stage_values(step);
  barrier();
  return OUTGROWN_IN(step) == uint(step);
}

vec4 own_sums(int row, int e) { return row_of(sums[row / 2 * SUM_BLOCKS + e], row % 2); }

int met_at(int its_part, int row, int e) {
  int seat = quotient(subgroup_index(), SPLIT) * 32 + lane_index();
  return ((its_part - 1) * MET_VECTORS + row % 2 * (SUM_BLOCKS + 1) + e) * OWNER_THREADS + seat;
}

void share_sums(int block) {
  barrier();
  if (part > 0) UNROLL for (int lower = 0; lower < 2; ++lower) {
    int row = 2 * block + lower;
    UNROLL for (int e = 0; e < SUM_BLOCKS; ++e) staged[met_at(part, row, e)] = as_word(own_sums(row, e));
    staged[met_at(part, row, SUM_BLOCKS)].xy = as_word(vec2(largest[row], totals[row]));
  }
  barrier();
}

// Only the first part's results are whole.
void finish_row(int row) {
  float most = largest[row], rescales[SPLIT];
  UNROLL for (int i = 1; i < SPLIT; ++i) most = max(most, as_float(staged[met_at(i, row, SUM_BLOCKS)].x));
  rescales[0] = SPLIT > 1 ? WEIGHT(largest[row], most) : 1.0;
  float total = rescales[0] * totals[row];
  UNROLL for (int i = 1; i < SPLIT; ++i) {
    vec2 softmax = as_float(staged[met_at(i, row, SUM_BLOCKS)].xy);
    rescales[i] = WEIGHT(softmax.x, most);
    total = fma(rescales[i], softmax.y, total);
  }
  float share = 1.0 / total;
  UNROLL for (int e = 0; e < SUM_BLOCKS; ++e) {
    vec4 sum = rescales[0] * own_sums(row, e);
    UNROLL for (int i = 1; i < SPLIT; ++i) sum = fma(vec4(rescales[i]), as_float(staged[met_at(i, row, e)]), sum);
    // Pairs of lanes trade halves, so that each has four neighbours.
    bool is_odd = (quad_lane & 1) == 1;
    vec2 given = is_odd ? sum.xy : sum.zw, taken = vec2(exchange(given.x, 1), exchange(given.y, 1));
    int feature = e * 16 + (quad_lane & 1) * 8 + (quad_lane & 2) * 2;
    if (part == 0 && query_of(row) < QUERIES && feature < WIDTH) {
      y_store4(y_index(at(batch, head, query_of(row), feature)), 4, as_word(share * (is_odd ? vec4(taken, sum.zw) : vec4(sum.xy, taken))));
    }
  }
}

void finish(int block) {
  if (SPLIT > 1) share_sums(block);
  finish_row(2 * block);
  finish_row(2 * block + 1);
}

void main() {
  start_softmax();
  score_first_step();
  UNROLL for (int row = 0; row < ROWS; ++row) step_totals[row] = LEEWAY;
  // Rescaling has a loop of its own. Behind a branch in the inner one, it would make NVIDIA's compiler copy every sum.
  int step = 1;
  bool outgrown;
  [[dont_unroll]] do {
    raise_largest(LEEWAY);
    weigh();
    outgrown = false;
    [[dont_unroll]] while (step < STEPS && !outgrown) outgrown = take_step(step++);
  } while (outgrown);
  mix_values(STEPS - 1);

  end_softmax();
  // No loop that holds a barrier is unrolled.
  finish(0);
  if (QUERY_BLOCKS > 1) finish(1);
}
