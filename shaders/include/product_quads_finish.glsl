// The end of product_quads.glsl. An item is four neighbouring columns of one row, which one lane holds.
PARAMETER(48, int, PASS_ITEMS);  // With a split depth: how many of a lane's items fit in shared memory at once.

const int ROW_ITEMS = PART_N;
const int ITEMS = 2 * PART_M * ROW_ITEMS;
const int RUN = SPLIT_K > 1 ? 1 : 2 - ROW_ITEMS % 2;  // Items that lie side by side, and are stored as one.
// The items that a thread finishes in one pass. Passes are a real loop: unrolled, they outgrow what drivers unroll.
const int BATCH = SPLIT_K > 1 ? DIVIDE_UP(PASS_ITEMS, SPLIT_K) : ITEMS <= 8 ? ITEMS : 2 * ROW_ITEMS;

Operands operands[BATCH];

// Columns are dealt to a fragment's lines in the order that makes each lane's sums neighbours.
int column_of_line(int line) {
  int low = peel(line, 2), owner = peel(line, 4), high = peel(line, 2), in_run = peel(line, RUN);
  return ((line * 4 + owner) * RUN + in_run) * 4 + high * 2 + low;
}

ivec2 item_position(int item) {
  int in_run = peel(item, RUN), run = peel(item, ROW_ITEMS / RUN);
  return ivec2((part.x * 2 * PART_M + item) * 8 + quad, part.y * PART_N * 16 + ((run * 4 + quad_lane) * RUN + in_run) * 4);
}

uvec4 own_sums(int item) {
  int line = item / ROW_ITEMS, sum = line / 2 * ROW_ITEMS + item % ROW_ITEMS, first = line % 2 * 4;
  return uvec4(SUM_WORD(sums[sum][first]), SUM_WORD(sums[sum][first + 1]), SUM_WORD(sums[sum][first + 2]), SUM_WORD(sums[sum][first + 3]));
}

// With a split depth, the i-th item that this thread finishes in a pass.
int nth_item(int pass, int i) { return pass * PASS_ITEMS + i * SPLIT_K + part.z; }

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

const bool EARLY_OPERANDS = (BATCH <= 4 ? 0 : STEPS) <= (STAGED ? 1 : PREFETCH);  // They would hold registers through a long loop.

void finish_item(ivec2 position, uvec4 results) {
  int count = result_count(tile, position.x, position.y);
  if (count > 0) y_store4(y_index(output_coordinates(tile, position.x, position.y)), count, results);
}

void finish_alone() {
  if (!EARLY_OPERANDS) fetch_operands(0);
  [[dont_unroll]] for (int pass = 0; pass < ITEMS / BATCH; ++pass) {
    uvec4 results[BATCH];
    UNROLL for (int candidate = 0; candidate < ITEMS / BATCH; ++candidate) {
      if (candidate == 0 || candidate == pass) {
        UNROLL for (int i = 0; i < BATCH; ++i) results[i] = own_sums(candidate * BATCH + i);
      }
    }
    UNROLL for (int i = 0; i < BATCH; ++i) results[i] = apply_epilogue(results[i], operands[i]);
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
  const int SHARERS = THREADS / SPLIT_K;
  int within = (part.y * SPLIT_M + part.x) * 32 + lane;
  [[dont_unroll]] for (int pass = 0; pass * PASS_ITEMS < ITEMS; ++pass) {
    if (pass > 0 || !EARLY_OPERANDS) fetch_operands(pass);
    if (pass > 0) barrier();
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      if (item / PASS_ITEMS == pass) staging[item % PASS_ITEMS * THREADS + part.z * SHARERS + within] = own_sums(item);
    }
    barrier();
    UNROLL for (int i = 0; i < BATCH; ++i) {
      int staged = i * SPLIT_K + part.z, item = nth_item(pass, i);
      if (staged < PASS_ITEMS && item < ITEMS) {
        uvec4 total = staging[staged * THREADS + within];
        UNROLL for (int k = 1; k < SPLIT_K; ++k) total = add_sums(total, staging[staged * THREADS + k * SHARERS + within]);
        finish_item(item_position(item), apply_epilogue(total, operands[i]));
      }
    }
    if (PASS_ITEMS >= ITEMS) break;
  }
}
