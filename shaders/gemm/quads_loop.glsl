// The main loop of GEMM on fragments that lanes fill themselves (see common/quads.glsl).
//
// A small GEMM is mostly waiting for memory, so each subgroup loads its own blocks, as far ahead as its registers allow.
// A large one is STAGED: see quads_staged.glsl. In both, subgroups may split the depth.
//
// Needs: the scalar types ELEMENT and SUM, SUM_WORD for the bits of a sum, and what vectors.glsl needs.
// Gives: `start_product`, which starts the first loads, and `run_product`, which leaves the results in `sums`.
#ifndef GEMM_QUADS_LOOP_GLSL
#define GEMM_QUADS_LOOP_GLSL
#include "gemm/quads_moments.glsl"
#include "gemm/quads_staged.glsl"

void multiply_fetched(int slot, int slice) {
  add_moments(slot, slice);
  UNROLL for (int second = 0; second < 2; ++second) {
    UNROLL for (int i = 0; i < PART_M; ++i) fill(left[second * PART_M + i], x_fragment(slot, i, second));
    UNROLL for (int i = 0; i < PART_N; ++i) fill(right[second * PART_N + i], w_fragment(slot, i, second));
    multiply(second);
  }
}

#if REPLAYS_SHARES
// A share's run is one slice. Its last turn of the slots starts the loads of the next share.
void run_shares() {
  QuadSums(SUM) totals[PART_M * PART_N];
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) totals[i] = no_sums(SUM);
  UNROLL for (int slot = 0; slot < STEPS_AHEAD; ++slot) fetch(slot, slot * SHARES);
  barrier();
  [[dont_unroll]] for (share = 0; share < SHARES; ++share) {
    [[dont_unroll]] for (int first = 0; first < STEPS; first += STEPS_AHEAD) {
      int next = first + STEPS_AHEAD < STEPS ? (first + STEPS_AHEAD) * SHARES + share : share + 1;
      UNROLL for (int slot = 0; slot < STEPS_AHEAD; ++slot) {
        multiply_fetched(slot, (first + slot) * SHARES + share);
        fetch(slot, next + slot * SHARES);
      }
    }
    UNROLL for (int i = 0; i < PART_M * PART_N; ++i) {
      UNROLL for (int j = 0; j < sums[i].length(); ++j) totals[i][j] += sums[i][j];
      sums[i] = no_sums(SUM);
    }
    end_share_of_moments();
  }
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) sums[i] = totals[i];
}
#endif

void run_direct() {
  // Without it the compiler saves registers by putting loads off, and each then waits on its own.
  barrier();
  // The steps that have a load to start, in whole turns of the slots.
  const int STEADY = (STEPS - STEPS_AHEAD) / STEPS_AHEAD * STEPS_AHEAD;
  [[dont_unroll]] for (int first = 0; first < STEADY; first += STEPS_AHEAD) {
    UNROLL for (int slot = 0; slot < STEPS_AHEAD; ++slot) {
      multiply_fetched(slot, first + slot);
      fetch(slot, first + slot + STEPS_AHEAD);
    }
  }
  UNROLL for (int step = STEADY; step < STEPS; ++step) {
    multiply_fetched(step % STEPS_AHEAD, step);
    if (step + STEPS_AHEAD < STEPS) fetch(step % STEPS_AHEAD, step + STEPS_AHEAD);
  }
}

void start_product() {
  tile = this_tile();
  lane = lane_index();
  quad = lane >> 2;
  quad_lane = lane & 3;
  int subgroup = subgroup_index();
  part.x = peel(subgroup, SUBGROUPS_M);
  part.y = peel(subgroup, SUBGROUPS_N);
  part.z = SPLIT_K == 1 ? 0 : subgroup;
  UNROLL for (int i = 0; i < X_ROWS; ++i) rows[i] = find_row(tile, x_row(i));
  UNROLL for (int i = 0; i < 2 * W_BLOCKS; ++i) columns[i] = find_w_line(i);
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) sums[i] = no_sums(SUM);
  fetch_pivots();

#if !REPLAYS_SHARES
  if (STAGED) start_staged();
  else UNROLL for (int slot = 0; slot < STEPS_AHEAD; ++slot) fetch(slot, slot);
#endif
}

void run_product() {
  start_moments();
#if REPLAYS_SHARES
  run_shares();
#else
  if (STAGED) run_staged();
  else run_direct();
  end_share_of_moments();
#endif
  publish_moments();
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) settle(sums[i]);
  guard_gathered();
}

#endif
