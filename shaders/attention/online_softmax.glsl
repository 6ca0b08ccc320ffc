// The softmax of attention on quads (see common/quads.glsl), in one pass over the keys. A subgroup owns blocks of 16
// queries, and keeps their sums up to date by rescaling them whenever a larger score turns up.
//
// Needs: SUM_BLOCKS, the fragments that a block of queries has in its sums; LEEWAY, by which a score may outgrow
// `largest` before that moves; and KEEPS_STEPS, if the generic build has the steps of the specialised one.
// Gives: `start_softmax`, `note_scores` and `weigh` for each step, `weights_fragment`, and `end_softmax`.
#ifndef ATTENTION_ONLINE_SOFTMAX_GLSL
#define ATTENTION_ONLINE_SOFTMAX_GLSL
#define SUM float
#include "common/quads.glsl"
#include "attention/attention.glsl"

PARAMETER(int, QUERY_BLOCKS);  // Of a subgroup.
// A subgroup takes KEY_BLOCKS in a step, and SPLIT subgroups divide the keys.
#if GENERIC && !defined(KEEPS_STEPS)
SIZE(int, KEY_BLOCKS);
SIZE(int, SPLIT);
PARAMETER(int, MOST_KEY_BLOCKS);
PARAMETER(int, MOST_SPLIT);
#define IF_USED(block) if ((block) < KEY_BLOCKS)
#else
PARAMETER(int, KEY_BLOCKS);
PARAMETER(int, SPLIT);
#define MOST_KEY_BLOCKS KEY_BLOCKS
#define MOST_SPLIT SPLIT
#define IF_USED(block)
#endif

const int ROWS = 2 * QUERY_BLOCKS;  // The queries that a lane has a part of.

int first_query, part, quad, quad_lane;
vec4 weights[ROWS * MOST_KEY_BLOCKS];
float largest[ROWS], totals[ROWS];
QuadSums(float) sums[QUERY_BLOCKS * SUM_BLOCKS];

int query_of(int row) { return first_query + row * 8 + quad; }

void start_softmax() {
  int owners = THREADS / 32 / SPLIT, owner = subgroup_index();
  batch = group_index();
  part = peel(owner, SPLIT);
  first_query = (peel(batch, DIVIDE_UP(QUERIES, owners * ROWS * 8)) * owners + owner) * ROWS * 8;
  head = peel(batch, HEADS);
  quad = quotient(lane_index(), 4);
  quad_lane = remainder(lane_index(), 4);
  UNROLL for (int i = 0; i < QUERY_BLOCKS * SUM_BLOCKS; ++i) sums[i] = no_sums(float);
  UNROLL for (int row = 0; row < ROWS; ++row) {
    largest[row] = LOWEST_SCORE;
    totals[row] = 0;
  }
}

// The keys must have been dealt to the fragment's lines in the order that gives each lane four neighbours.
void note_scores(QuadSums(float) products, int query_block, int key_block, int first_key, bool may_pass_the_end) {
  UNROLL for (int j = 0; j < 2; ++j) {
    int row = 2 * query_block + j;
    weights[row * MOST_KEY_BLOCKS + key_block] =
        scores_of(row_of(products, j), query_of(row), first_key + key_block * 16 + quad_lane * 4, may_pass_the_end);
  }
}

void raise_largest() {
  float peaks[ROWS];
  bool outgrown = false;
  UNROLL for (int row = 0; row < ROWS; ++row) {
    peaks[row] = largest[row];
    UNROLL for (int i = 0; i < MOST_KEY_BLOCKS; ++i) IF_USED(i) peaks[row] = largest_of(peaks[row], weights[row * MOST_KEY_BLOCKS + i]);
    outgrown = outgrown || peaks[row] - largest[row] > LEEWAY;
  }
  if (LEEWAY > 0.0) if (!in_any_lane(outgrown)) return;
  UNROLL for (int row = 0; row < ROWS; ++row) {
    float most = peaks[row];
    UNROLL for (int distance = 1; distance < 4; distance *= 2) most = max(most, exchange(most, distance));
    if (LEEWAY > 0.0) if (most - largest[row] <= LEEWAY) most = largest[row];
    float rescale = exp(largest[row] - most);
    largest[row] = most;
    totals[row] *= rescale;
    UNROLL for (int i = 0; i < 4 * SUM_BLOCKS; ++i) sums[row / 2 * SUM_BLOCKS + i / 4][row % 2 * 4 + i % 4] *= rescale;
  }
}

void weigh() {
  raise_largest();
  UNROLL for (int i = 0; i < ROWS * MOST_KEY_BLOCKS; ++i) IF_USED(i % MOST_KEY_BLOCKS) {
    weights[i] = exp(weights[i] - largest[i / MOST_KEY_BLOCKS]);
    totals[i / MOST_KEY_BLOCKS] += weights[i].x + weights[i].y + weights[i].z + weights[i].w;
  }
}

uvec4 weights_fragment(int query_block, int key_block) {
  int upper = 2 * query_block * MOST_KEY_BLOCKS + key_block;
  return uvec4(narrow(as_word(weights[upper]), HALF_TYPE), narrow(as_word(weights[upper + MOST_KEY_BLOCKS]), HALF_TYPE));
}

// Gives each lane the totals of its whole rows.
void end_softmax() {
  UNROLL for (int i = 0; i < 2 * ROWS; ++i) totals[i / 2] += exchange(totals[i / 2], 1 + i % 2);
}

#endif
