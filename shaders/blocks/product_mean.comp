#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution, its inner epilogue, and the mean of each column over an image. A workgroup takes one block of
// columns through all the image's tiles. y has one pixel.
#pragma builds matrix bfloat portable emulated
#include "blocks/short_product.glsl"
#include "blocks/add_up.glsl"

SIZE(float, MEAN_FACTOR);

void main() {
  start_tile(1);
  fetch_x(0);
  Coordinates means = at(image, 0, 0, item_coordinates(0)[5]);  // All of a thread's items have the same columns.
  Operands operands = load_operands(means, count_at(means));

  vec4 sum = vec4(0);
  [[dont_unroll]] for (; first_pixel < PIXELS; first_pixel += TILE_PIXELS) {
    Operands inner_operands[ITEMS];
    UNROLL for (int i = 0; i < ITEMS; ++i) inner_operands[i] = load_inner_operands(item_coordinates(i), count_at(means));
    barrier();  // The last tile's sums have been read, and the compiler puts no load off past it.
    share_sums();
    if (first_pixel + TILE_PIXELS < PIXELS) fetch_x(first_pixel + TILE_PIXELS);
    barrier();
    UNROLL for (int i = 0; i < ITEMS; ++i) if (has_item(i)) sum += as_float(apply_inner_epilogue(total_of(i), inner_operands[i]));
    if (PIXELS <= TILE_PIXELS) break;
  }

  add_up(sum, thread_index(), 4);
  if (thread_index() < 4 && item_column(0) < COLUMNS) {
    y_store4(y_index(means), count_at(means), apply_epilogue(as_word(column_total(thread_index(), 4) * MEAN_FACTOR), operands));
  }
}
