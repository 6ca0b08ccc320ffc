#version 450
#extension GL_GOOGLE_include_directive : require
// Attention in one pass over the keys, on cooperative matrices. Each subgroup owns a fragment's worth of queries.
// The workgroup stages CHUNK keys and values at a time, and the softmax is kept up to date by rescaling what has been
// summed whenever a larger score turns up.
#include "common/matrix.glsl"
#include "attention/attention.glsl"

PARAMETER(int, FRAGMENT);
PARAMETER(int, SUBGROUPS);
PARAMETER(int, CHUNK);
PARAMETER(int, OWN_PITCH);

const int LANES = THREADS / SUBGROUPS;
const int ROW_LANES = LANES / FRAGMENT;  // Lanes that share a query.
const int LANE_RUNS = CHUNK / 8 / ROW_LANES;  // Runs of eight scores that a lane takes from each chunk.
const int DEPTH_FRAGMENTS = DIVIDE_UP(DEPTH, FRAGMENT);
const int WIDTH_FRAGMENTS = DIVIDE_UP(WIDTH, FRAGMENT);
const int STEP = FRAGMENT / 8;  // A fragment's width in vectors of eight halves.
const int KEY_VECTORS = DEPTH_FRAGMENTS * STEP;
const int VALUE_VECTORS = WIDTH_FRAGMENTS * STEP;
const int KEY_LOADS = DIVIDE_UP(CHUNK * KEY_VECTORS, THREADS);
const int VALUE_LOADS = DIVIDE_UP(CHUNK * VALUE_VECTORS, THREADS);

#define Left coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

shared uvec4 keys[CHUNK * (KEY_VECTORS + 1)];
shared uvec4 values[CHUNK * (VALUE_VECTORS + 1)];
shared uvec4 own[SUBGROUPS * FRAGMENT * OWN_PITCH];  // A subgroup's queries, then scores and weights, then results.
shared float rescales[SUBGROUPS * FRAGMENT];

int query, own_start, own_row, row_lane;
uvec4 keys_ahead[KEY_LOADS], values_ahead[VALUE_LOADS];
float largest = LOWEST_SCORE, total = 0.0;

void meet() {
  subgroupMemoryBarrierShared();
  subgroupBarrier();
}

// Positions past the last key repeat it, and get a weight of zero.
void fetch(int first_key) {
  int key_head = quotient(head, HEADS_PER_KEY);
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) {
    int key = thread_index() + i * THREADS, feature = peel(key, KEY_VECTORS) * 8;
    keys_ahead[i] = uvec4(0u);
    if (feature < DEPTH) keys_ahead[i] = k_quads.data[k_index(at(batch, key_head, min(first_key + key, KEYS - 1), feature)) >> 3];
  }
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) {
    int key = thread_index() + i * THREADS, feature = min(peel(key, VALUE_VECTORS) * 8, WIDTH - 8);
    values_ahead[i] = v_quads.data[v_index(at(batch, key_head, min(first_key + key, KEYS - 1), feature)) >> 3];
  }
}

void stage() {
  UNROLL for (int i = 0; i < KEY_LOADS; ++i) {
    int key = thread_index() + i * THREADS, vector = peel(key, KEY_VECTORS);
    if (key < CHUNK) keys[key * (KEY_VECTORS + 1) + vector] = keys_ahead[i];
  }
  UNROLL for (int i = 0; i < VALUE_LOADS; ++i) {
    int key = thread_index() + i * THREADS, vector = peel(key, VALUE_VECTORS);
    if (key < CHUNK) values[key * (VALUE_VECTORS + 1) + vector] = values_ahead[i];
  }
}

// Turns the subgroup's fp32 scores into fp16 weights, in place, and notes how earlier sums must shrink.
void weigh(int first_key) {
  vec4 scores[2 * LANE_RUNS];
  float most = largest;
  UNROLL for (int i = 0; i < 2 * LANE_RUNS; ++i) {
    int quad = row_lane * 2 * LANE_RUNS + i, key = first_key + quad * 4;
    scores[i] = scores_of(as_float(own[own_row + quad]), query, key, KEYS % CHUNK != 0);
    most = largest_of(most, scores[i]);
  }
  UNROLL for (int lane = FRAGMENT; lane < LANES; lane *= 2) most = max(most, subgroupShuffleXor(most, lane));
  float rescale = WEIGHT(largest, most);
  largest = most;
  total *= rescale;
  meet();
  if (row_lane == 0) rescales[remainder(query, SUBGROUPS * FRAGMENT)] = rescale;
  UNROLL for (int i = 0; i < LANE_RUNS; ++i) {
    vec4 a = WEIGHT(scores[2 * i], most), b = WEIGHT(scores[2 * i + 1], most);
    total += dot(a + b, vec4(1));
    own[own_row + row_lane * LANE_RUNS + i] = uvec4(narrow(as_word(a), FP16), narrow(as_word(b), FP16));
  }
}

void main() {
  batch = group_index();
  int first_query = (peel(batch, DIVIDE_UP(QUERIES, SUBGROUPS * FRAGMENT)) * SUBGROUPS + int(gl_SubgroupID)) * FRAGMENT;
  head = peel(batch, HEADS);
  row_lane = int(gl_SubgroupInvocationID);
  int row = peel(row_lane, FRAGMENT);
  query = first_query + row;
  own_start = int(gl_SubgroupID) * FRAGMENT * OWN_PITCH;
  own_row = own_start + row * OWN_PITCH;

  fetch(0);
  UNROLL for (int i = 0; i < DIVIDE_UP(KEY_VECTORS, ROW_LANES); ++i) {
    int vector = min(i * ROW_LANES + row_lane, KEY_VECTORS - 1);
    uvec4 loaded = q_quads.data[q_index(at(batch, head, min(query, QUERIES - 1), min(vector * 8, DEPTH - 8))) >> 3];
    if (vector == i * ROW_LANES + row_lane) own[own_row + vector] = loaded;
  }
  meet();
  Left queries[DEPTH_FRAGMENTS];
  Sums mixed[WIDTH_FRAGMENTS];
  UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) coopMatLoad(queries[d], own, own_start + d * STEP, OWN_PITCH, BY_ROW);
  UNROLL for (int e = 0; e < WIDTH_FRAGMENTS; ++e) mixed[e] = Sums(0.0);

  [[dont_unroll]] for (int first_key = 0; first_key < KEYS; first_key += CHUNK) {
    stage();
    if (first_key + CHUNK < KEYS) fetch(first_key + CHUNK);
    barrier();
    // Subgroups past the last query work too: lavapipe miscounts barriers that only some subgroups reach.
    UNROLL for (int n = 0; n < CHUNK / FRAGMENT; ++n) {
      Sums scores = Sums(0.0);
      UNROLL for (int d = 0; d < DEPTH_FRAGMENTS; ++d) {
        Right key;
        coopMatLoad(key, keys, n * FRAGMENT * (KEY_VECTORS + 1) + d * STEP, KEY_VECTORS + 1, BY_COLUMN);
        scores = coopMatMulAdd(queries[d], key, scores);
      }
      coopMatStore(scores, own, own_start + n * 2 * STEP, OWN_PITCH, BY_ROW);
    }
    meet();
    weigh(first_key);
    meet();
    Sums rescale;  // With a stride of zero, every column is the rows' factors.
    coopMatLoad(rescale, rescales, int(gl_SubgroupID) * FRAGMENT, 0, BY_COLUMN);
    UNROLL for (int e = 0; e < WIDTH_FRAGMENTS; ++e) mixed[e] *= rescale;
    UNROLL for (int n = 0; n < CHUNK / FRAGMENT; ++n) {
      Left weights;
      coopMatLoad(weights, own, own_start + n * STEP, OWN_PITCH, BY_ROW);
      UNROLL for (int e = 0; e < WIDTH_FRAGMENTS; ++e) {
        Right value;
        coopMatLoad(value, values, n * FRAGMENT * (VALUE_VECTORS + 1) + e * STEP, VALUE_VECTORS + 1, BY_ROW);
        mixed[e] = coopMatMulAdd(weights, value, mixed[e]);
      }
    }
    barrier();
  }

  UNROLL for (int e = 0; e < WIDTH_FRAGMENTS; ++e) coopMatStore(mixed[e], own, own_start + e * 2 * STEP, OWN_PITCH, BY_ROW);
  UNROLL for (int lane = FRAGMENT; lane < LANES; lane *= 2) total += subgroupShuffleXor(total, lane);
  if (row_lane == 0) rescales[remainder(query, SUBGROUPS * FRAGMENT)] = 1.0 / total;
  meet();
  UNROLL for (int i = 0; i < DIVIDE_UP(FRAGMENT * WIDTH / 4, LANES); ++i) {
    int item = i * LANES + int(gl_SubgroupInvocationID), quad = peel(item, WIDTH / 4);
    if (item >= FRAGMENT || first_query + item >= QUERIES) continue;
    vec4 result = as_float(own[own_start + item * OWN_PITCH + quad]) * rescales[int(gl_SubgroupID) * FRAGMENT + item];
    y_store4(y_index(at(batch, head, first_query + item, quad * 4)), 4, as_word(result));
  }
}
