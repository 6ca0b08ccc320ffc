#version 450
#extension GL_GOOGLE_include_directive : require
// Nearest, bilinear or bicubic resizing.
#include "elements/pixels.glsl"

const int FLOOR = 0, LINEAR = 1, CUBIC = 2;
PARAMETER(int, FILTER);
SIZE(float, ROW_STEP);
SIZE(float, COLUMN_STEP);
SIZE(float, ROW_OFFSET);
SIZE(float, COLUMN_OFFSET);

vec4 cubic_weights(float fraction) {
  const float A = -0.75;
  vec2 near = vec2(fraction, 1.0 - fraction), far = near + 1.0;
  vec2 inner = ((A + 2.0) * near - (A + 3.0)) * near * near + 1.0, outer = (((far - 5.0) * far + 8.0) * far - 4.0) * A;
  return vec4(outer.x, inner, outer.y);
}

vec4 bicubic(Coordinates c, vec2 position) {
  vec4 across = cubic_weights(fract(position.x)), down = cubic_weights(fract(position.y));
  vec4 sum = vec4(0);
  for (int i = 0; i < 4; ++i) {
    UNROLL for (int j = 0; j < 4; ++j) sum += down[i] * across[j] * source(c, ivec2(floor(position)) + ivec2(j, i) - 1);
  }
  return sum;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = own_pixel();
  // A fused multiply-add could round to the other side of a pixel's edge.
  precise vec2 exact = vec2(c[4], c[3]) * vec2(COLUMN_STEP, ROW_STEP) + vec2(COLUMN_OFFSET, ROW_OFFSET);
  vec2 position = clamp(exact, -FAR_AWAY, FAR_AWAY);
  if (FILTER == FLOOR) emit4(c, lanes_at(c), source_words(c, ivec3(floor(position), 0)));
  else emit4(c, lanes_at(c), as_word(FILTER == LINEAR ? bilinear(c, position) : bicubic(c, position)));
}
