#version 450
#extension GL_GOOGLE_include_directive : require
// Attention for many queries. A workgroup loads each key and value once, in whole cache lines, and its subgroups take
// their fragments from shared memory. That holds two slabs: the step that is being multiplied, and the next.
// DEPTH and WIDTH are multiples of 8.
#pragma builds matrix bfloat emulated
#define KEEPS_STEPS
#define LEEWAY 5.0  // Over many keys, most steps then rescale nothing.
#define SUM_BLOCKS DIVIDE_UP(WIDTH, 16)
#include "attention/online_softmax.glsl"

const int DEPTH_BLOCKS = DIVIDE_UP(DEPTH, 16);
const int STEP_KEYS = SPLIT * KEY_BLOCKS * 16;
// A line is a key and then its value. An odd pitch spreads the lines over the banks.
const int KEY_VECTORS = 2 * DEPTH_BLOCKS, VALUE_VECTORS = 2 * SUM_BLOCKS, PITCH = KEY_VECTORS + VALUE_VECTORS + 1;
const int KEY_LOADS = DIVIDE_UP(STEP_KEYS * KEY_VECTORS, THREADS), VALUE_LOADS = DIVIDE_UP(STEP_KEYS * VALUE_VECTORS, THREADS);

// At the end, the subgroups that divide the keys meet in the same memory. A row takes its sums, and then its softmax.
const int MET_VECTORS = ROWS * (SUM_BLOCKS + 1), OWNER_THREADS = THREADS / SPLIT;
const int SLAB_VECTORS = STEP_KEYS * PITCH, MEETING_VECTORS = (THREADS - OWNER_THREADS) * MET_VECTORS;
shared uvec4 staged[2 * SLAB_VECTORS > MEETING_VECTORS ? 2 * SLAB_VECTORS : MEETING_VECTORS];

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

// Keys past the end repeat the last, and so do features, which meet zeros in the queries or are never stored.
#define FETCH(t, features, place) \
  t##_quads.data[quotient(t##_index(at(batch, key_head, min(step * STEP_KEYS + place.y, KEYS - 1), 0)), 8) + min(place.x, features / 8 - 1)]

void fetch(int step) {
  int key_head = quotient(head, HEADS_PER_KEY);
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) keys[i] = FETCH(k, DEPTH, place_of_load(i, KEY_VECTORS));
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) values[i] = FETCH(v, WIDTH, place_of_load(i, VALUE_VECTORS));
}

// A lane's scores are those of lines 2l, 2l + 1, 2l + 8 and 2l + 9, so these get four neighbouring keys.
int staged_at(int step, ivec2 place) {
  int line = (place.y & ~14) | (place.y & 2) << 2 | (place.y & 12) >> 1;
  return (step & 1) * SLAB_VECTORS + line * PITCH + place.x;
}

void stage(int step) {
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) staged[staged_at(step, place_of_load(i, KEY_VECTORS))] = keys[i];
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) staged[staged_at(step, place_of_load(i, VALUE_VECTORS)) + KEY_VECTORS] = values[i];
  barrier();
}

void take_step(int step, bool may_pass_the_end) {
  int first = (step & 1) * SLAB_VECTORS + part * KEY_BLOCKS * 16 * PITCH;
  UNROLL for (int block = 0; block < KEY_BLOCKS; ++block) {
    QuadSums(float) products[QUERY_BLOCKS];
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) products[m] = no_sums(float);
    UNROLL for (int d = 0; d < DEPTH_BLOCKS; ++d) {
      QuadRight(HALF, 16) right;
      load_right(right, staged, first + block * 16 * PITCH + 2 * d, PITCH);
      UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) products[m] = multiply_add(queries[m * DEPTH_BLOCKS + d], right, products[m]);
    }
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) {
      note_scores(products[m], m, block, step * STEP_KEYS + part * KEY_BLOCKS * 16, may_pass_the_end);
    }
  }
  weigh();
  UNROLL for (int block = 0; block < KEY_BLOCKS; ++block) {
    QuadLeft(HALF, 16) left[QUERY_BLOCKS];
    UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) fill(left[m], weights_fragment(m, block));
    UNROLL for (int e = 0; e < SUM_BLOCKS; ++e) {
      QuadRight(HALF, 16) right;
      load_right_turned(right, staged, first + block * 16 * PITCH + KEY_VECTORS + 2 * e, PITCH);
      UNROLL for (int m = 0; m < QUERY_BLOCKS; ++m) sums[m * SUM_BLOCKS + e] = multiply_add(left[m], right, sums[m * SUM_BLOCKS + e]);
    }
  }
}

vec4 own_sums(int row, int e) { return row_of(sums[row / 2 * SUM_BLOCKS + e], row % 2); }

int met_at(int its_part, int row, int e) {
  int seat = quotient(subgroup_index(), SPLIT) * 32 + lane_index();
  return ((its_part - 1) * MET_VECTORS + row * (SUM_BLOCKS + 1) + e) * OWNER_THREADS + seat;
}

void share_sums() {
  barrier();
  if (part > 0) UNROLL for (int row = 0; row < ROWS; ++row) {
    UNROLL for (int e = 0; e < SUM_BLOCKS; ++e) staged[met_at(part, row, e)] = as_word(own_sums(row, e));
    staged[met_at(part, row, SUM_BLOCKS)].xy = as_word(vec2(largest[row], totals[row]));
  }
  barrier();
}

// Only the first part's results are whole.
void finish_row(int row) {
  float most = largest[row], rescales[SPLIT];
  UNROLL for (int i = 1; i < SPLIT; ++i) most = max(most, as_float(staged[met_at(i, row, SUM_BLOCKS)].x));
  rescales[0] = SPLIT > 1 ? exp(largest[row] - most) : 1.0;
  float total = rescales[0] * totals[row];
  UNROLL for (int i = 1; i < SPLIT; ++i) {
    vec2 softmax = as_float(staged[met_at(i, row, SUM_BLOCKS)].xy);
    rescales[i] = exp(softmax.x - most);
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

void main() {
  start_softmax();
  fetch(0);
  load_queries();
  stage(0);
  int last = quotient(KEYS - 1, STEP_KEYS);
  [[dont_unroll]] for (int step = 0; step < last; ++step) {
    fetch(step + 1);
    take_step(step, false);
    stage(step + 1);
  }
  take_step(last, KEYS % STEP_KEYS != 0);

  end_softmax();
  if (SPLIT > 1) share_sums();
  UNROLL for (int row = 0; row < ROWS; ++row) finish_row(row);
}
