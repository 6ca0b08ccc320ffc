// GEMM on fragments that lanes fill themselves: the sums of quads_loop.glsl, through the epilogue, into y.
//
// Needs: what quads_loop.glsl needs.
// Gives: `main`.
#ifndef GEMM_QUADS_GLSL
#define GEMM_QUADS_GLSL
#include "gemm/quads_loop.glsl"

// The items that a thread finishes in one pass.
const int BATCH = SPLIT_K > 1 ? DIVIDE_UP(PASS_ITEMS, SPLIT_K) : ITEMS <= 8 ? ITEMS : 2 * ROW_ITEMS;
const int PASSES = ITEMS / BATCH;  // Without SPLIT_K. At most 8.
// Passes are a real loop, since code that runs once is slow to fetch. But a short epilogue with several operands, such as a
// bias and a residual, mostly waits for them. So it loads them all at once, and is written out.
const bool WRITTEN_OUT = SPLIT_K > 1 ? false : ITEMS <= 8 ? false : ITEMS > 24 ? false : OPERAND_COUNT > 1 ? STEP_COUNT < 9 : false;
const bool EARLY_OPERANDS = WRITTEN_OUT ? false : LOADS_OPERANDS_EARLY(BATCH, STEPS_AHEAD);

Operands operands[WRITTEN_OUT ? ITEMS : BATCH];
uvec4 results[BATCH];

int first_operands(int pass) { return WRITTEN_OUT ? pass * BATCH : 0; }

void fetch_operands(int pass) {
  UNROLL for (int i = 0; i < BATCH; i += RUN) {
    ivec2 position = SPLIT_K > 1 ? item_position(min(nth_item(pass, i), ITEMS - 1)) : item_position(i) + ivec2(pass * 16, 0);
    int slot = first_operands(pass) + i;
    if (RUN == 2 && COLUMNS % 8 == 0) {
      load_operands8(output_coordinates(tile, position.x, position.y, 8), operands[slot], operands[slot + RUN - 1]);
    } else {
      UNROLL for (int j = 0; j < RUN; ++j) operands[slot + j] = load_operands(tile, position.x, position.y + j * 4);
    }
  }
}

void finish_item(ivec2 position, uvec4 result) {
  int count = result_count(tile, position.x, position.y);
  if (count > 0) y_store4(y_index(output_coordinates(tile, position.x, position.y)), count, result);
}

void take_sums(int pass) { UNROLL for (int i = 0; i < BATCH; ++i) results[i] = own_sums(pass * BATCH + i); }

void finish_pass(int pass) {
  UNROLL for (int i = 0; i < BATCH; ++i) {
    results[i] = apply_epilogue(normalised(results[i], item_position(i).x + pass * 16), operands[first_operands(pass) + i]);
  }
  if (!WRITTEN_OUT) if (pass + 1 < PASSES) fetch_operands(pass + 1);
  UNROLL for (int i = 0; i < BATCH; i += RUN) {
    ivec2 position = item_position(i) + ivec2(pass * 16, 0);
    if (RUN == 1 || COLUMNS % 8 != 0) {
      UNROLL for (int j = 0; j < RUN; ++j) finish_item(position + ivec2(0, j * 4), results[i + j]);
    } else if (result_count(tile, position.x, position.y) > 0) {
      y_store8(y_index(output_coordinates(tile, position.x, position.y)), results[i], results[i + RUN - 1]);
    }
  }
}

void finish_in_a_loop() {
  if (!EARLY_OPERANDS) fetch_operands(0);
  if (NORMALISES) barrier();
  [[dont_unroll]] for (int pass = 0; pass < PASSES; ++pass) {
    // Registers can't be indexed, so every pass's sums are candidates.
    UNROLL for (int candidate = 0; candidate < PASSES; ++candidate) {
      [[dont_flatten]] if (candidate == 0 || candidate == pass) take_sums(candidate);
    }
    finish_pass(pass);
    if (PASSES == 1) break;
  }
}

// As a loop, this would outgrow what drivers unroll.
#define EACH_PASS(STEP) STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)
#define FETCH_PASS(pass) if (PASSES > pass) fetch_operands(pass);
#define FINISH_PASS(pass) if (PASSES > pass) { take_sums(pass); finish_pass(pass); }

void finish_written_out() {
  EACH_PASS(FETCH_PASS)
  if (NORMALISES) barrier();
  UNROLL for (int i = 0; i < ITEMS; i += RUN) await_operands(operands[i]);
  EACH_PASS(FINISH_PASS)
}

void finish_together() {
  [[dont_unroll]] for (int pass = 0; pass * PASS_ITEMS < ITEMS; ++pass) {
    if (pass > 0 || !EARLY_OPERANDS) fetch_operands(pass);
    if (STAGED || pass > 0) barrier();
    share_sums(pass);
    UNROLL for (int i = 0; i < BATCH; ++i) {
      ivec2 position = item_position(nth_item(pass, i));
      if (has_item(pass, i)) finish_item(position, apply_epilogue(normalised(total_of(i), position.x), operands[i]));
    }
    if (PASS_ITEMS >= ITEMS) break;
  }
}

void main() {
  start_product();
  if (EARLY_OPERANDS) fetch_operands(0);
  run_product();
  if (EARLY_OPERANDS) UNROLL for (int i = 0; i < BATCH; ++i) await_operands(operands[i]);
  if (SPLIT_K > 1) finish_together();
  else if (WRITTEN_OUT) finish_written_out();
  else finish_in_a_loop();
}

#endif
