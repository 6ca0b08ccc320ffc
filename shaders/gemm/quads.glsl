// GEMM on fragments that lanes fill themselves: the sums of quads_loop.glsl, through the epilogue, into y.
//
// Needs: what quads_loop.glsl needs.
// Gives: `main`.
#ifndef GEMM_QUADS_GLSL
#define GEMM_QUADS_GLSL
#include "gemm/quads_loop.glsl"

// The items that a thread finishes in one pass. Passes are a real loop: unrolled, they outgrow what drivers unroll.
const int BATCH = SPLIT_K > 1 ? DIVIDE_UP(PASS_ITEMS, SPLIT_K) : ITEMS <= 8 ? ITEMS : 2 * ROW_ITEMS;
const bool EARLY_OPERANDS = LOADS_OPERANDS_EARLY(BATCH, STEPS_AHEAD);

Operands operands[BATCH];

void fetch_operands(int pass) {
  UNROLL for (int i = 0; i < BATCH; i += RUN) {
    ivec2 position = SPLIT_K > 1 ? item_position(min(nth_item(pass, i), ITEMS - 1)) : item_position(i) + ivec2(pass * 16, 0);
    if (RUN == 2 && COLUMNS % 8 == 0) {
      load_operands8(output_coordinates(tile, position.x, position.y, 8), operands[i], operands[i + RUN - 1]);
    } else {
      UNROLL for (int j = 0; j < RUN; ++j) operands[i + j] = load_operands(tile, position.x, position.y + j * 4);
    }
  }
}

void finish_item(ivec2 position, uvec4 results) {
  int count = result_count(tile, position.x, position.y);
  if (count > 0) y_store4(y_index(output_coordinates(tile, position.x, position.y)), count, results);
}

void finish_alone() {
  if (!EARLY_OPERANDS) fetch_operands(0);
  if (NORMALISES) barrier();
  [[dont_unroll]] for (int pass = 0; pass < ITEMS / BATCH; ++pass) {
    uvec4 results[BATCH];
    // Registers can't be indexed, so every pass's sums are candidates.
    UNROLL for (int candidate = 0; candidate < ITEMS / BATCH; ++candidate) {
      if (candidate == 0 || candidate == pass) {
        UNROLL for (int i = 0; i < BATCH; ++i) results[i] = own_sums(candidate * BATCH + i);
      }
    }
    UNROLL for (int i = 0; i < BATCH; ++i) results[i] = apply_epilogue(normalised(results[i], item_position(i).x + pass * 16), operands[i]);
    if (pass + 1 < ITEMS / BATCH) fetch_operands(pass + 1);
    UNROLL for (int i = 0; i < BATCH; i += RUN) {
      ivec2 position = item_position(i) + ivec2(pass * 16, 0);
      if (RUN == 1 || COLUMNS % 8 != 0) {
        UNROLL for (int j = 0; j < RUN; ++j) finish_item(position + ivec2(0, j * 4), results[i + j]);
      } else if (result_count(tile, position.x, position.y) > 0) {
        y_store8(y_index(output_coordinates(tile, position.x, position.y)), results[i], results[i + RUN - 1]);
      }
    }
    if (ITEMS == BATCH) break;
  }
}

void finish_together() {
  [[dont_unroll]] for (int pass = 0; pass * PASS_ITEMS < ITEMS; ++pass) {
    if (pass > 0 || !EARLY_OPERANDS) fetch_operands(pass);
    if (pass > 0) barrier();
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
  else finish_alone();
}

#endif
