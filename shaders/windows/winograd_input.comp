#version 450
#extension GL_GOOGLE_include_directive : require
// From x (image, y, x, channel) to y (point, patch, channel).
#include "windows/winograd.glsl"

OUTPUT(y, 1)

void transform_line(int first, int stride) {
  vec4 d0 = POINT(0), d1 = POINT(1), d2 = POINT(2), d3 = POINT(3);
  if (BLOCK == 2) {
    POINT(0) = d0 - d2;
    POINT(1) = d1 + d2;
    POINT(2) = d2 - d1;
    POINT(3) = d1 - d3;
    return;
  }
  vec4 d4 = POINT(4), d5 = POINT(5);
  POINT(0) = 4 * d0 - 5 * d2 + d4;
  POINT(1) = (d4 - 4 * d2) + (d3 - 4 * d1);
  POINT(2) = (d4 - 4 * d2) - (d3 - 4 * d1);
  POINT(3) = (d4 - d2) + 2 * (d3 - d1);
  POINT(4) = (d4 - d2) - 2 * (d3 - d1);
  POINT(5) = 4 * d1 - 5 * d3 + d5;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Patch mine = this_patch();
  int image_index = x_index(at(mine.image, 0, 0, mine.channel));
  UNROLL for (int i = 0; i < PATCH * PATCH; ++i) {
    int offset;
    vec4 pixel = vec4(0);
    if (find_pixel(window_corner(mine.corner) + ivec2(i % PATCH, i / PATCH), offset)) {
      pixel = x_float4(image_index + offset, mine.count);
    }
    points[i / PATCH * 6 + i % PATCH] = pixel;
  }
  UNROLL for (int i = 0; i < PATCH; ++i) transform_line(i, 6);
  UNROLL for (int i = 0; i < PATCH; ++i) transform_line(i * 6, 1);
  UNROLL for (int i = 0; i < PATCH * PATCH; ++i) {
    y_store4(y_index(at(i, mine.index, mine.channel)), mine.count, as_word(points[i / PATCH * 6 + i % PATCH]));
  }
}
