// The softmax of attention on quads (see common/quads.glsl), in one pass over the keys. A subgroup owns blocks of 16
// queries, and keeps their sums up to date by rescaling them whenever a larger score turns up.
//
// Needs: SUM_BLOCKS, the fragments that a block of queries has in its sums; and KEEPS_STEPS, if the generic build has the
// steps of the specialised one.
// Gives: `start_softmax`; for each step `note_scores`, `raise_largest`, `weigh`, `add_weights` and `weights_fragment`;
// and `end_softmax`.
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
vec4 scores[ROWS * MOST_KEY_BLOCKS];
uvec2 weights[ROWS * MOST_KEY_BLOCKS];  // Narrowed.
float largest[ROWS], totals[ROWS], step_totals[ROWS];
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
    scores[row * MOST_KEY_BLOCKS + key_block] =
        scores_of(row_of(products, j), query_of(row), first_key + key_block * 16 + quad_lane * 4, may_pass_the_end);
  }
}

// A row's `largest` stays if each lane's weights, when last weighed, came to less than `leeway`.
void raise_largest(float leeway) {
  UNROLL for (int row = 0; row < ROWS; ++row) {
    float most = largest[row];
    UNROLL for (int i = 0; i < MOST_KEY_BLOCKS; ++i) IF_USED(i) most = largest_of(most, scores[row * MOST_KEY_BLOCKS + i]);
    UNROLL for (int distance = 1; distance < 4; distance *= 2) most = max(most, exchange(most, distance));
    if (leeway > 0.0) {
      float total = step_totals[row];
      UNROLL for (int distance = 1; distance < 4; distance *= 2) total = max(total, exchange(total, distance));
      if (total < leeway) most = largest[row];
    }
    float rescale = WEIGHT(largest[row], most);
    largest[row] = most;
    totals[row] *= rescale;
    UNROLL for (int i = 0; i < 4 * SUM_BLOCKS; ++i) sums[row / 2 * SUM_BLOCKS + i / 4][row % 2 * 4 + i % 4] *= rescale;
  }
}

void weigh() {
  UNROLL for (int i = 0; i < ROWS * MOST_KEY_BLOCKS; ++i) IF_USED(i % MOST_KEY_BLOCKS) {
    int row = i / MOST_KEY_BLOCKS;
    vec4 four = WEIGHT(scores[i], largest[row]);
    float total = (four.x + four.y) + (four.z + four.w);
    step_totals[row] = i % MOST_KEY_BLOCKS == 0 ? total : step_totals[row] + total;
    weights[i] = narrow(as_word(four), HALF_TYPE);
  }
}

void add_weights() {
  UNROLL for (int row = 0; row < ROWS; ++row) totals[row] += step_totals[row];
}

uvec4 weights_fragment(int query_block, int key_block) {
  int upper = 2 * query_block * MOST_KEY_BLOCKS + key_block;
  return uvec4(weights[upper], weights[upper + MOST_KEY_BLOCKS]);
}

// Gives each lane the totals of its whole rows.
void end_softmax() {
  UNROLL for (int i = 0; i < 2 * ROWS; ++i) totals[i / 2] += exchange(totals[i / 2], 1 + i % 2);
}

#endif
