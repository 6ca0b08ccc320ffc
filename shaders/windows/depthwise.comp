#version 450
#extension GL_GOOGLE_include_directive : require
// Depthwise convolution. A thread sums four channels of a small block of output pixels, and loads each input pixel
// that the block's windows share only once. x and y are (image, y, x, channel), and w is (tap y, tap x, channel).
#include "common/epilogue.glsl"
#include "windows/window.glsl"

INPUT(w, 8)
PARAMETER(int, BLOCK_H);  // Both are 1 for dilated and transposed windows, which share nothing regular.
PARAMETER(int, BLOCK_W);
PARAMETER(bool, INTEGERS);
PARAMETER(int, PAD_VALUE);
SIZE(uint, WORK_ITEMS);
PARAMETER(bool, EAGER);  // Start every load before using any, at the price of registers.

const int SPAN_H = (BLOCK_H - 1) * STRIDE_H + KERNEL_H;
const int SPAN_W = (BLOCK_W - 1) * STRIDE_W + KERNEL_W;

// A large window's loads start a row of taps at a time.
const bool BY_ROWS = !EAGER && BLOCK_H == 1 && TAPS > 25 && KERNEL_W <= 16;
const int HELD_PIXELS = EAGER ? SPAN_H * SPAN_W : BY_ROWS ? SPAN_W : 1;
const int HELD_WEIGHTS = EAGER ? TAPS : BY_ROWS ? KERNEL_W : 1;

int image_index, weight_index, count;
ivec2 corner;
uvec4 held_pixels[HELD_PIXELS], held_weights[HELD_WEIGHTS];
uvec4 sums[BLOCK_H * BLOCK_W];

uvec4 fetch_pixel(ivec2 at_span) {
  int offset;
  uvec4 fetched = uvec4(INTEGERS && x_vector && x_type == INT8 ? narrow_bytes(uvec4(PAD_VALUE)) : uint(PAD_VALUE));
  if (find_pixel(corner + tap_offset(at_span), offset)) fetched = x_fetch4(image_index + offset, count);
  return fetched;
}

uvec4 fetch_weight(ivec2 tap) { return w_fetch4(weight_index + tap.y * w_stride3 + tap.x * w_stride4, count); }

void add_product(int i, uvec4 pixel, uvec4 weight) {
  sums[i] = INTEGERS ? sums[i] + pixel * weight : as_word(fma(as_float(pixel), as_float(weight), as_float(sums[i])));
}

void add_row(int row) {
  UNROLL for (int i = 0; i < KERNEL_W; ++i) held_weights[i] = fetch_weight(ivec2(i, row));
  UNROLL for (int i = 0; i < SPAN_W; ++i) held_pixels[i] = fetch_pixel(ivec2(i, row));
  UNROLL for (int tap = 0; tap < KERNEL_W; ++tap) {
    UNROLL for (int i = 0; i < BLOCK_W; ++i) add_product(i, x_unpack4(held_pixels[i * STRIDE_W + tap]), w_unpack4(held_weights[tap]));
  }
}

// Adds the input pixel at this place in the block's span to every window that covers it.
void add_pixel(ivec2 at_span) {
  uvec4 pixel = x_unpack4(EAGER ? held_pixels[at_span.y * SPAN_W + at_span.x] : fetch_pixel(at_span));
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    ivec2 tap = at_span - ivec2(i % BLOCK_W * STRIDE_W, i / BLOCK_W * STRIDE_H);
    if (all(lessThan(uvec2(tap), uvec2(KERNEL_W, KERNEL_H)))) {
      add_product(i, pixel, w_unpack4(EAGER ? held_weights[tap.y * KERNEL_W + tap.x] : fetch_weight(tap)));
    }
  }
}

void main() {
  int image = int(min(global_index(), WORK_ITEMS - 1u));  // Spare threads stay for the barrier.
  int channel = peel(image, DIVIDE_UP(CHANNELS, 4)) * 4;
  int left = peel(image, DIVIDE_UP(OUT_W, BLOCK_W)) * BLOCK_W;
  int top = peel(image, DIVIDE_UP(OUT_H, BLOCK_H)) * BLOCK_H;
  count = CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - channel);
  image_index = x_index(at(image, 0, 0, channel));
  weight_index = w_index(at(0, 0, channel));
  corner = window_corner(ivec2(left, top));

  Operands operands[BLOCK_H * BLOCK_W];
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    sums[i] = uvec4(as_word(as_variable(0.0)));  // A compiler that drops a known zero can change a zero's sign.
    ivec2 pixel = min(ivec2(left + i % BLOCK_W, top + i / BLOCK_W), ivec2(OUT_W, OUT_H) - 1);
    operands[i] = load_operands(at(image, pixel.y, pixel.x, channel), count);
  }
  if (EAGER) {
    UNROLL for (int i = 0; i < HELD_WEIGHTS; ++i) held_weights[i] = fetch_weight(ivec2(i % KERNEL_W, i / KERNEL_W));
    UNROLL for (int i = 0; i < HELD_PIXELS; ++i) held_pixels[i] = fetch_pixel(ivec2(i % SPAN_W, i / SPAN_W));
    barrier();  // The compiler moves no load past it.
  }
  if (BY_ROWS) {
    [[dont_unroll]] for (int row = 0; row < KERNEL_H; ++row) add_row(row);
  } else if (TAPS <= 49) {
    UNROLL for (int i = 0; i < SPAN_H * SPAN_W; ++i) add_pixel(ivec2(i % SPAN_W, i / SPAN_W));
  } else {
    for (int i = 0; i < SPAN_H * SPAN_W; ++i) add_pixel(ivec2(remainder(i, SPAN_W), quotient(i, SPAN_W)));
  }
  UNROLL for (int i = 0; i < BLOCK_H * BLOCK_W; ++i) {
    ivec2 pixel = ivec2(left + i % BLOCK_W, top + i / BLOCK_W);
    uvec4 results = apply_epilogue(sums[i], operands[i]);
    if (global_index() < WORK_ITEMS && (OUT_W % BLOCK_W == 0 || pixel.x < OUT_W) && (OUT_H % BLOCK_H == 0 || pixel.y < OUT_H)) {
      y_store4(y_index(at(image, pixel.y, pixel.x, channel)), count, results);
    }
  }
}
