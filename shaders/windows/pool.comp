#version 450
#extension GL_GOOGLE_include_directive : require
// Max and average pooling. A thread takes four channels of one output pixel. x and y are (image, y, x, channel).
#include "common/epilogue.glsl"
#include "windows/window.glsl"

PARAMETER(bool, AVERAGE);
PARAMETER(bool, INTEGERS);
SIZE(int, COUNT_FROM0);  // Taps from here, and before COUNT_TO, count towards an average.
SIZE(int, COUNT_FROM1);
SIZE(int, COUNT_TO0);
SIZE(int, COUNT_TO1);
SIZE(uint, WORK_ITEMS);

const uint IDENTITY = AVERAGE ? 0u : INTEGERS ? 0x80000000u : 0xFF800000u;

int image_index, count;
ivec2 corner;
uvec4 total;
int counted = 0;
bool any_found = false;

// Unlike max(), it keeps a NaN once it has met one.
vec4 larger(vec4 so_far, vec4 next) { return mix(mix(so_far, next, greaterThan(next, so_far)), next, isnan(next)); }

void add_tap(ivec2 tap) {
  ivec2 position = corner + tap_offset(tap);
  if (all(greaterThanEqual(position, ivec2(COUNT_FROM1, COUNT_FROM0))) && all(lessThan(position, ivec2(COUNT_TO1, COUNT_TO0)))) {
    ++counted;
  }
  int offset;
  bool found = find_pixel(position, offset);
  uvec4 pixel = x_load4(image_index + (found ? offset : 0), count);  // Behind a branch, loads would not overlap.
  if (!found) pixel = uvec4(IDENTITY);
  any_found = any_found || found;
  if (INTEGERS) total = AVERAGE ? total + pixel : uvec4(max(ivec4(total), ivec4(pixel)));
  else if (AVERAGE) total = as_word(as_float(total) + as_float(pixel));
  else total = as_word(larger(as_float(total), as_float(pixel)));
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  int image = int(global_index());
  int channel = peel(image, DIVIDE_UP(CHANNELS, 4)) * 4;
  int x = peel(image, OUT_W);
  int y = peel(image, OUT_H);
  count = CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - channel);
  image_index = x_index(at(image, 0, 0, channel));
  corner = window_corner(ivec2(x, y));
  total = uvec4(IDENTITY);

  if (TAPS <= 25) {
    UNROLL for (int i = 0; i < TAPS; ++i) add_tap(ivec2(i % KERNEL_W, i / KERNEL_W));
  } else {
    for (int i = 0; i < TAPS; ++i) add_tap(ivec2(remainder(i, KERNEL_W), quotient(i, KERNEL_W)));
  }
  if (AVERAGE) total = INTEGERS ? uvec4(ivec4(total) / max(counted, 1)) : as_word(as_float(total) / as_variable(float(max(counted, 1))));
  emit4(at(image, y, x, channel), count, any_found && (counted > 0 || !AVERAGE) ? total : uvec4(0u));
}
