#version 450
#extension GL_GOOGLE_include_directive : require
// Max and average pooling. x and y are (image, y, x, channel). A thread takes four channels of a column of BLOCK_H
// output pixels. It folds each row of taps once, for all the windows that share it, so no block changes a result.
#include "common/epilogue.glsl"
#include "windows/window.glsl"

PARAMETER(bool, AVERAGE);
PARAMETER(bool, INTEGERS);
PARAMETER(int, BLOCK_H);  // 1 under a dilation.
SIZE(int, COUNT_FROM0);   // Taps from here, and before COUNT_TO, count towards an average.
SIZE(int, COUNT_FROM1);
SIZE(int, COUNT_TO0);
SIZE(int, COUNT_TO1);
SIZE(uint, WORK_ITEMS);

const int SPAN_H = (BLOCK_H - 1) * STRIDE_H + KERNEL_H;

struct Fold {
  uvec4 total;
  vec4 squares;  // max() drops a NaN. Their sum is one only if it has met one.
  int counted;
  bool found;  // Whether any tap was inside the input.
};
const uint IDENTITY = AVERAGE ? 0u : INTEGERS ? 0x80000000u : 0xFF800000u;

int image_index, count;
ivec2 corner;
Fold windows[BLOCK_H];

void add(inout Fold fold, Fold more) {
  UNROLL for (int i = 0; i < 4; ++i) {
    uint a = fold.total[i], b = more.total[i];
    if (INTEGERS) fold.total[i] = AVERAGE ? a + b : uint(max(int(a), int(b)));
    else fold.total[i] = as_word(AVERAGE ? as_float(a) + as_float(b) : max_of_numbers(as_float(a), as_float(b)));
  }
  fold.squares += more.squares;
  fold.counted += more.counted;
  fold.found = fold.found || more.found;
}

// A compiler that drops a known zero can change a zero's sign.
Fold nothing() { return Fold(uvec4(AVERAGE ? as_word(as_variable(0.0)) : IDENTITY), vec4(0), 0, false); }

// Behind a branch, loads would not overlap. So a tap in the padding reads the nearest pixel, which for a maximum needs
// no mask, as the window has that pixel anyway.
Fold read_tap(ivec2 tap) {
  ivec2 position = corner + tap_offset(tap);
  bool counts = all(greaterThanEqual(position, ivec2(COUNT_FROM1, COUNT_FROM0))) && all(lessThan(position, ivec2(COUNT_TO1, COUNT_TO0)));
  ivec2 nearest = LEAVES_INPUT ? ivec2(clamp(position.x, 0, IN_W - 1), clamp(position.y, 0, IN_H - 1)) : position;
  bool found = nearest == position;
  uvec4 pixel = x_load4(image_index + nearest.y * x_stride3 + nearest.x * x_stride4, count);
  if (AVERAGE || DILATION_H > 1 || DILATION_W > 1) pixel = mix(uvec4(IDENTITY), pixel, bvec4(found));
  return Fold(pixel, as_float(pixel) * as_float(pixel), int(counts), found);
}

void add_row(int row) {
  Fold across = read_tap(ivec2(0, row));
  if (KERNEL_W <= 16) {
    UNROLL for (int i = 1; i < KERNEL_W; ++i) add(across, read_tap(ivec2(i, row)));
  } else {
    for (int i = 1; i < KERNEL_W; ++i) add(across, read_tap(ivec2(i, row)));
  }
  UNROLL for (int i = 0; i < BLOCK_H; ++i) {
    if (uint(row - i * STRIDE_H) < uint(KERNEL_H)) add(windows[i], across);
  }
}

uvec4 result_of(Fold window) {
  uvec4 result = window.total;
  int counted = max(window.counted, 1);
  if (AVERAGE) result = INTEGERS ? uvec4(ivec4(result) / counted) : as_word(as_float(result) / as_variable(float(counted)));
  else if (!INTEGERS) result = mix(result, uvec4(as_word(NOT_A_NUMBER)), isnan(window.squares));
  return mix(uvec4(0u), result, bvec4(window.found && (window.counted > 0 || !AVERAGE)));
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  int image = int(global_index());
  int channel = peel(image, DIVIDE_UP(CHANNELS, 4)) * 4;
  int x = peel(image, OUT_W);
  int top = peel(image, DIVIDE_UP(OUT_H, BLOCK_H)) * BLOCK_H;
  count = CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - channel);
  image_index = x_index(at(image, 0, 0, channel));
  corner = window_corner(ivec2(x, top));

  UNROLL for (int i = 0; i < BLOCK_H; ++i) windows[i] = nothing();
  if (KERNEL_H <= 8 && KERNEL_W <= 8 && SPAN_H * KERNEL_W <= 48) {
    UNROLL for (int row = 0; row < SPAN_H; ++row) add_row(row);
  } else {
    for (int row = 0; row < SPAN_H; ++row) add_row(row);
  }
  UNROLL for (int i = 0; i < BLOCK_H; ++i) {
    if (OUT_H % BLOCK_H == 0 || top + i < OUT_H) emit4(at(image, top + i, x, channel), count, result_of(windows[i]));
  }
}
