// Kernels in which a thread samples x for a few channels of one result pixel. Tensors are bound as N, D, H, W, C.
#ifndef ELEMENTS_PIXELS_GLSL
#define ELEMENTS_PIXELS_GLSL
#include "common/epilogue.glsl"
#include "common/extents.glsl"

INPUT(x, 7)
PARAMETER(bool, PLANAR);  // Adjacent threads take adjacent pixels, not channels.
SIZE(int, SOURCE_DEPTH);
SIZE(int, SOURCE_HEIGHT);
SIZE(int, SOURCE_WIDTH);

// Far outside any image, but still a whole number of pixels.
const float FAR_AWAY = float(1 << 28);
float nearby(float position) { return is_nan(position) ? -FAR_AWAY : clamp(position, -FAR_AWAY, FAR_AWAY); }

Coordinates own_pixel() {
  int index = int(global_index());
  if (!PLANAR) return unit_coordinates(index);
  Coordinates c;
  UNROLL for (int axis = 4; axis > 1; --axis) c[axis] = peel(index, units_along(axis));
  c[5] = peel(index, units_along(5)) * LANES;
  c[1] = index;
  c[0] = 0;
  return c;
}

// The channels and image of `c`, at the pixel nearest to (column, row, depth).
uvec4 source_words(Coordinates c, ivec3 pixel) {
  pixel = clamp(pixel, ivec3(0), ivec3(SOURCE_WIDTH, SOURCE_HEIGHT, SOURCE_DEPTH) - 1);
  return x_load4(x_index(Coordinates(0, c[1], pixel.z, pixel.y, pixel.x, c[5])), lanes_at(c));
}

vec4 source(Coordinates c, ivec2 pixel) { return as_float(source_words(c, ivec3(pixel, 0))); }

vec4 bilinear(Coordinates c, vec2 position) {
  ivec2 corner = ivec2(floor(position));
  vec2 after = position - floor(position), before = 1.0 - after;
  return (source(c, corner) * before.x + source(c, corner + ivec2(1, 0)) * after.x) * before.y +
         (source(c, corner + ivec2(0, 1)) * before.x + source(c, corner + 1) * after.x) * after.y;
}

#endif
