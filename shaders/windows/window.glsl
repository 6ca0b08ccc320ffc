// The geometry of a sliding window over x, whose last three axes are height, width and channel.
#ifndef WINDOWS_WINDOW_GLSL
#define WINDOWS_WINDOW_GLSL
#include "common/tensor.glsl"

INPUT(x, 7)
SIZE(int, IMAGES);
SIZE(int, IN_H);
SIZE(int, IN_W);
SIZE(int, OUT_H);
SIZE(int, OUT_W);
SIZE(int, CHANNELS);
PARAMETER(int, KERNEL_H);
PARAMETER(int, KERNEL_W);
PARAMETER(int, STRIDE_H);
PARAMETER(int, STRIDE_W);
PARAMETER(int, DILATION_H);
PARAMETER(int, DILATION_W);
SIZE(int, PAD_H);
SIZE(int, PAD_W);
PARAMETER(bool, TRANSPOSED);
SIZE(bool, LEAVES_INPUT);  // Whether any tap falls outside the input.

const int TAPS = KERNEL_H * KERNEL_W;

// A tap of an output pixel is at `window_corner(pixel) + tap_offset(tap)`. Vectors are (x, y).
ivec2 window_corner(ivec2 pixel) {
  return TRANSPOSED ? pixel + ivec2(PAD_W, PAD_H) : pixel * ivec2(STRIDE_W, STRIDE_H) - ivec2(PAD_W, PAD_H);
}
ivec2 tap_offset(ivec2 tap) { return tap * ivec2(DILATION_W, DILATION_H) * (TRANSPOSED ? -1 : 1); }

// Whether a tap's position has an input pixel, and if so its offset in x.
bool find_pixel(ivec2 position, out int offset) {
  bool on_grid = true;
  if (TRANSPOSED) {
    ivec2 pixel = ivec2(quotient(position.x, STRIDE_W), quotient(position.y, STRIDE_H));
    on_grid = all(greaterThanEqual(position, ivec2(0))) && pixel * ivec2(STRIDE_W, STRIDE_H) == position;
    position = pixel;
  }
  offset = position.y * x_stride3 + position.x * x_stride4;
  return !LEAVES_INPUT || (on_grid && all(lessThan(uvec2(position), uvec2(IN_W, IN_H))));
}

#endif
