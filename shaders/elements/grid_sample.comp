#version 450
#extension GL_GOOGLE_include_directive : require
// Samples an image or a volume at the points of a grid.
#include "elements/pixels.glsl"

INPUT(grid, 8)
const int ZEROS = 0, BORDER = 1, REFLECTION = 2;
PARAMETER(int, AXES);
PARAMETER(bool, NEAREST);
PARAMETER(int, PADDING);
PARAMETER(bool, ALIGN_CORNERS);

float position_in_pixels(float coordinate, int extent) {
  float last = float(extent - 1), span = ALIGN_CORNERS ? last : last + 1.0;
  precise float exact = nearby(coordinate) * (span * 0.5) + last * 0.5;
  float position = nearby(exact);
  if (PADDING == REFLECTION && span > 0.0) {
    float low = (last - span) * 0.5;
    position = low + span - abs(fmod(abs(position - low), 2.0 * span) - span);
  }
  if (PADDING != ZEROS) position = clamp(position, 0.0, last);
  return NEAREST ? floor(position + 0.5) : position;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = own_pixel(), point = c;
  ivec3 extents = ivec3(SOURCE_WIDTH, SOURCE_HEIGHT, SOURCE_DEPTH);
  vec3 position = vec3(0);
  UNROLL for (int axis = 0; axis < AXES; ++axis) {
    point[5] = axis;
    position[axis] = position_in_pixels(grid_float(grid_index(point)), extents[axis]);
  }
  vec4 sum = vec4(0);
  UNROLL for (int corner = 0; corner < (NEAREST ? 1 : 1 << AXES); ++corner) {
    ivec3 pixel = ivec3(floor(position)) + ((ivec3(corner) >> ivec3(0, 1, 2)) & 1);
    vec3 weights = mix(vec3(0), 1.0 - abs(position - vec3(pixel)), lessThan(uvec3(pixel), uvec3(extents)));
    float weight = weights.x * weights.y * weights.z;
    sum += mix(vec4(0), weight * as_float(source_words(c, pixel)), bvec4(weight != 0.0));
  }
  emit4(c, lanes_at(c), as_word(sum));
}
