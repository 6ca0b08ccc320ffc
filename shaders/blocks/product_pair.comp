#version 450
#extension GL_GOOGLE_include_directive : require
// A convolution and the 1x1 one after it. A tile spans every column of the first, so its workgroup has all that the
// second needs for the same rows, and the tensor between the two stays in shared memory. The first splits its depth,
// and meets in one pass. In the second, each subgroup takes runs of 32 columns in turn.
#pragma builds matrix bfloat portable emulated
#define ELEMENT HALF
#define ELEMENT_TYPE HALF_TYPE
#define VECTOR 8
#define SUM float
#define SUM_WORD as_word
#include "gemm/quads_loop.glsl"

INPUT(next, 11)  // The second's weights, in fragment order.
PARAMETER(int, NEXT_COLUMNS);

const int BATCH = DIVIDE_UP(ITEMS, SPLIT_K);
const int NEXT_SLICES = TILE_N / 32;
const int RUNS = NEXT_COLUMNS / 32;
const int TURNS = DIVIDE_UP(RUNS, SUBGROUPS);
// The banks span eight vectors, and a quad reads four. So neighbouring rows start an odd multiple of four apart.
const int HALF_THE_BANKS = 4;
const int MIDDLE_PITCH = TILE_N / 8 | HALF_THE_BANKS;

shared uvec4 middle[TILE_M * MIDDLE_PITCH];

Operands inner_operands[BATCH];
Operands operands[4 * BLOCKS_M];  // For the two items that a lane has in each of its rows.
uvec4 next_vectors[4 * NEXT_SLICES];

void fetch_inner_operands() {
  UNROLL for (int i = 0; i < BATCH; ++i) {
    ivec2 position = item_position(min(nth_item(0, i), ITEMS - 1));
    inner_operands[i] = load_inner_operands(output_coordinates(tile, position.x, position.y), 4);
  }
}

void write_middle() {
  share_sums(0);
  UNROLL for (int i = 0; i < BATCH; ++i) {
    if (!has_item(0, i)) continue;
    ivec2 position = item_position(nth_item(0, i));
    uvec4 results = apply_inner_epilogue(total_of(i), inner_operands[i]);
    if (HALF_TYPE == FP16) guard_half(results);
    uvec2 halves = narrow(results, HALF_TYPE);
    int vector = position.x * MIDDLE_PITCH + quotient(position.y, 8), word = remainder(position.y, 8) / 2;
    middle[vector][word] = halves.x;
    middle[vector][word + 1] = halves.y;
  }
  barrier();
}

bool has_run(int turn) { return RUNS % SUBGROUPS == 0 || turn * SUBGROUPS + subgroup_index() < RUNS; }
// Subgroups with no run left repeat the last one.
int first_column(int turn) { return 32 * min(turn * SUBGROUPS + subgroup_index(), RUNS - 1); }

// Of the eight results that a lane has in its i-th row.
Coordinates run_coordinates(int turn, int i) {
  Coordinates c = output_coordinates(tile, i * 8 + quad, 0);
  c[5] = first_column(turn) + quad_lane * 8;
  return c;
}

void fetch_next(int turn) {
  UNROLL for (int i = 0; i < 4; ++i) {
    // As in `column_of_line`, with two items side by side.
    int four = first_column(turn) + quad / 2 * 8 + i / 2 * 4, within = i % 2 * 2 + quad % 2;
    int first = quotient(next_index(at(four, 0)), 8) + within * 4 + quad_lane;
    UNROLL for (int slice = 0; slice < NEXT_SLICES; ++slice) next_vectors[slice * 4 + i] = next_quads.data[first + slice * 16];
  }
  UNROLL for (int i = 0; i < 2 * BLOCKS_M; ++i) load_operands8(run_coordinates(turn, i), operands[2 * i], operands[2 * i + 1]);
}

void multiply_next(int turn, int block) {
  QuadSums(float) run_sums[2];
  UNROLL for (int n = 0; n < 2; ++n) run_sums[n] = no_sums(float);
  UNROLL for (int slice = 0; slice < NEXT_SLICES; ++slice) {
    int first = (block * 16 + quad) * MIDDLE_PITCH + slice * 4 + quad_lane;
    uvec4 upper = middle[first], lower = middle[first + 8 * MIDDLE_PITCH];
    UNROLL for (int i = 0; i < 4; ++i) {
      fill(left[0], half_of(upper, lower, i % 2));
      fill(right[0], next_vectors[slice * 4 + i]);
      run_sums[i / 2] = multiply_add(left[0], right[0], run_sums[i / 2]);
    }
  }
  UNROLL for (int n = 0; n < 2; ++n) settle(run_sums[n]);
  UNROLL for (int lower = 0; lower < 2; ++lower) {
    int i = 2 * block + lower;
    // Behind the branch, these would make NVIDIA's compiler keep arrays in memory.
    uvec4 first = apply_epilogue(as_word(row_of(run_sums[0], lower)), operands[2 * i]);
    uvec4 second = apply_epilogue(as_word(row_of(run_sums[1], lower)), operands[2 * i + 1]);
    int count = has_run(turn) ? result_count(tile, i * 8 + quad, 0) : 0;
    if (count > 0) y_store8(y_index(run_coordinates(turn, i)), first, second);
  }
}

void main() {
  start_product();
  fetch_inner_operands();
  run_product();
  fetch_next(0);
  write_middle();
  [[dont_unroll]] for (int turn = 0; turn < TURNS; ++turn) {
    if (turn > 0) fetch_next(turn);
    UNROLL for (int block = 0; block < BLOCKS_M; ++block) multiply_next(turn, block);
    if (TURNS == 1) break;
  }
}
