#version 450
#extension GL_GOOGLE_include_directive : require
// From x (point, patch, channel) to y (image, y, x, channel).
#include "common/epilogue.glsl"
#include "windows/winograd.glsl"

void transform_line(int first, int stride) {
  vec4 even = POINT(1) + POINT(2), odd = POINT(1) - POINT(2);
  if (BLOCK == 2) {
    POINT(0) += even;
    POINT(1) = odd - POINT(3);
    return;
  }
  vec4 far_even = POINT(3) + POINT(4), far_odd = POINT(3) - POINT(4);
  POINT(0) += even + far_even;
  POINT(1) = odd + 2 * far_odd;
  POINT(2) = even + 4 * far_even;
  POINT(3) = odd + 8 * far_odd + POINT(5);
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Patch mine = this_patch();
  UNROLL for (int i = 0; i < PATCH * PATCH; ++i) {
    points[i / PATCH * 6 + i % PATCH] = x_float4(x_index(at(i, mine.index, mine.channel)), mine.count);
  }
  UNROLL for (int i = 0; i < PATCH; ++i) transform_line(i, 6);
  UNROLL for (int i = 0; i < BLOCK; ++i) transform_line(i * 6, 1);
  UNROLL for (int i = 0; i < BLOCK * BLOCK; ++i) {
    ivec2 pixel = mine.corner + ivec2(i % BLOCK, i / BLOCK);
    if (pixel.x >= OUT_W || pixel.y >= OUT_H) continue;
    emit4(at(mine.image, pixel.y, pixel.x, mine.channel), mine.count, as_word(points[i / BLOCK * 6 + i % BLOCK]));
  }
}
