// The end of plain.glsl. With split-K, the shares of an item meet in shared memory, and the threads then take the items
// in turn.
//
// Needs: INTEGERS.
// Gives: `finish`, which applies the epilogue to `sums` and stores them. If EARLY_OPERANDS, call `fetch_operands` first.
#ifndef GEMM_PLAIN_FINISH_GLSL
#define GEMM_PLAIN_FINISH_GLSL
#include "gemm/plain_threads.glsl"

PARAMETER(int, PASS_ROWS);  // Of each thread's. Passes are a real loop, which keeps the code short.

const int PASSES = THREAD_ROWS / PASS_ROWS;
const int PASS_SUMS = PASS_ROWS * ROW_ITEMS;
const int PASS_ITEMS = PASS_SUMS * THREADS_M * THREADS_N;
const int BATCH = DIVIDE_UP(PASS_SUMS, SPLIT_K);  // The items that a thread finishes in a pass.
const int ITEM_PITCH = SPLIT_K | 1;               // Odd, to spread items over the banks.
const bool EARLY_OPERANDS = LOADS_OPERANDS_EARLY(BATCH, 1);

Operands operands[BATCH];

int own_item(int i) { return own_row(i / ROW_ITEMS) * (TILE_N / 4) + own_column(i % ROW_ITEMS * 4) / 4; }
int nth_item(int i) { return SPLIT_K == 1 ? own_item(i) : thread_index() + i * THREADS; }
bool has_item(int i) { return (i + 1) * THREADS <= PASS_ITEMS || nth_item(i) < PASS_ITEMS; }

ivec2 item_position(int pass, int i) {
  int first_row = pass * PASS_ROWS * THREADS_M;
  if (SPLIT_K == 1) return ivec2(first_row + own_row(i / ROW_ITEMS), own_column(i % ROW_ITEMS * 4));
  int item = has_item(i) ? nth_item(i) : 0, column = peel(item, TILE_N / 4) * 4;
  return ivec2(first_row + item, column);
}

void fetch_operands(int pass) {
  UNROLL for (int i = 0; i < BATCH; ++i) operands[i] = load_operands(tile, item_position(pass, i).x, item_position(pass, i).y);
}

uvec4 total_of(int item) {
  uvec4 total = staging[item * ITEM_PITCH];
  UNROLL for (int k = 1; k < SPLIT_K; ++k) {
    uvec4 more = staging[item * ITEM_PITCH + k];
    total = INTEGERS ? total + more : as_word(as_float(total) + as_float(more));
  }
  return total;
}

void finish() {
  [[dont_unroll]] for (int pass = 0; pass < PASSES; ++pass) {
    if (pass > 0 || !EARLY_OPERANDS) fetch_operands(pass);
    if (SPLIT_K > 1) {
      if (pass > 0) barrier();
      UNROLL for (int i = 0; i < PASS_SUMS; ++i) staging[own_item(i) * ITEM_PITCH + part.z] = sums[i];
      barrier();
    }
    UNROLL for (int i = 0; i < BATCH; ++i) {
      ivec2 position = item_position(pass, i);
      int count = has_item(i) ? result_count(tile, position.x, position.y) : 0;
      if (count <= 0) continue;
      uvec4 results = apply_epilogue(SPLIT_K == 1 ? sums[i] : total_of(nth_item(i)), operands[i]);
      y_store4(y_index(output_coordinates(tile, position.x, position.y)), count, results);
    }
    if (PASSES == 1) break;
    // Registers can't be indexed, so the later passes' sums move up.
    UNROLL for (int i = 0; i < (PASSES - 1) * PASS_SUMS; ++i) sums[i] = sums[i + PASS_SUMS];
  }
}

#endif
