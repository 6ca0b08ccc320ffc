#version 450
#extension GL_GOOGLE_include_directive : require
// Depthwise convolution. A thread sums four channels of a small block of output pixels, and loads each input pixel
// that the block's windows share only once. x and y are (image, y, x, channel), and w is (tap y, tap x, channel).
#include "kernel.glsl"
#include "tensor.glsl"
#include "epilogue.glsl"

INPUT(x, 7)
INPUT(w, 8)
#include "window.glsl"
PARAMETER(20, int, BLOCK_H);  // Both are 1 for dilated and transposed windows, which share nothing regular.
PARAMETER(21, int, BLOCK_W);
PARAMETER(22, bool, INTEGERS);
PARAMETER(23, int, PAD_VALUE);
PARAMETER(24, uint, WORK_ITEMS);

const int SPAN_H = (BLOCK_H - 1) * STRIDE_H + KERNEL_H;
const int SPAN_W = (BLOCK_W - 1) * STRIDE_W + KERNEL_W;

int image_index, weight_index, count;
ivec2 corner;
uvec4 sums[BLOCK_H * BLOCK_W];

// Adds the input pixel at (column, row) of the block's span to every window that covers it.
void add_pixel(int column, int row) {
  int offset;
  bool found = find_pixel(corner + tap_offset(ivec2(column, row)), offset);
  uvec4 pixel = x_load4(image_index + (found ? offset : 0), count);  // Behind a branch, loads would not overlap.
  if (!found) pixel = uvec4(PAD_VALUE);
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    ivec2 tap = ivec2(column - i % BLOCK_W * STRIDE_W, row - i / BLOCK_W * STRIDE_H);
    if (any(greaterThanEqual(uvec2(tap), uvec2(KERNEL_W, KERNEL_H)))) continue;
    uvec4 weight = w_load4(weight_index + tap.y * w_stride3 + tap.x * w_stride4, count);
    sums[i] = INTEGERS ? sums[i] + pixel * weight : as_word(fma(as_float(pixel), as_float(weight), as_float(sums[i])));
  }
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  int image = int(global_index());
  int channel = peel(image, DIVIDE_UP(CHANNELS, 4)) * 4;
  int left = peel(image, DIVIDE_UP(OUT_W, BLOCK_W)) * BLOCK_W;
  int top = peel(image, DIVIDE_UP(OUT_H, BLOCK_H)) * BLOCK_H;
  count = CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - channel);
  image_index = x_index(at(image, 0, 0, channel));
  weight_index = w_index(at(0, 0, channel));
  corner = window_corner(ivec2(left, top));

  Operands operands[BLOCK_H * BLOCK_W];
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    sums[i] = uvec4(0u);
    operands[i] = load_operands(at(image, min(top + i / BLOCK_W, OUT_H - 1), min(left + i % BLOCK_W, OUT_W - 1), channel), count);
  }
  if (TAPS <= 49) {
    UNROLL for (int i = 0; i < SPAN_H * SPAN_W; ++i) add_pixel(i % SPAN_W, i / SPAN_W);
  } else {
    for (int i = 0; i < SPAN_H * SPAN_W; ++i) add_pixel(remainder(i, SPAN_W), quotient(i, SPAN_W));
  }
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    ivec2 pixel = ivec2(left + i % BLOCK_W, top + i / BLOCK_W);
    if ((OUT_W % BLOCK_W != 0 && pixel.x >= OUT_W) || (OUT_H % BLOCK_H != 0 && pixel.y >= OUT_H)) continue;
    y_store4(y_index(at(image, pixel.y, pixel.x, channel)), count, apply_epilogue(sums[i], operands[i]));
  }
}
