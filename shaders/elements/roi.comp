#version 450
#extension GL_GOOGLE_include_directive : require
// Pools each bin of each box: bilinear samples for RoiAlign, whole pixels for RoiPool.
#include "common/combine.glsl"
#include "elements/pixels.glsl"

INPUT(boxes, 8)
INPUT(images, 9)
SIZE(uint, IMAGES);
PARAMETER(float, SCALE);
PARAMETER(int, HOW);
PARAMETER(bool, WHOLE_PIXELS);
PARAMETER(int, SAMPLES);
PARAMETER(bool, ALIGNED);

ivec2 bins() { return ivec2(EXTENT4, EXTENT3); }
ivec2 source_size() { return ivec2(SOURCE_WIDTH, SOURCE_HEIGHT); }

uvec4 pool_samples(Coordinates c, vec2 start, vec2 end) {
  vec2 size = ALIGNED ? end - start : max(end - start, 1.0);
  vec2 bin_size = vec2(divide(size.x, as_variable(float(EXTENT4))), divide(size.y, as_variable(float(EXTENT3))));
  ivec2 samples = SAMPLES > 0 ? ivec2(SAMPLES) : ivec2(clamp(ceil(bin_size), vec2(0), 4.0 * vec2(source_size())));
  if (samples.x == 0 || samples.y == 0) return uvec4(0);
  uvec4 total = neutral(HOW, false);
  for (int i = 0; i < samples.y; ++i) {
    for (int j = 0; j < samples.x; ++j) {
      vec2 position = start + (vec2(c[4], c[3]) + (vec2(j, i) + 0.5) / vec2(samples)) * bin_size;
      bool inside = all(greaterThanEqual(position, vec2(-1))) && all(lessThanEqual(position, vec2(source_size())));
      total = combine(HOW, false, total, inside ? as_word(bilinear(c, position)) : uvec4(0));
    }
  }
  return HOW == SUM ? as_word(as_float(total) / (float(samples.x) * float(samples.y))) : total;
}

ivec2 rounded(vec2 position) { return ivec2(sign(position) * floor(abs(position) + 0.5)); }

// bin * size / bins, in parts that don't overflow.
ivec2 bin_edge(ivec2 bin, ivec2 size, ivec2 rounding) {
  return bin * (size / bins()) + (bin * (size % bins()) + rounding) / bins();
}

uvec4 pool_pixels(Coordinates c, ivec2 start, ivec2 last) {
  ivec2 size = max(last - start + 1, 1), bin = ivec2(c[4], c[3]);
  ivec2 first = max(start + bin_edge(bin, size, ivec2(0)), 0);
  ivec2 end = min(start + bin_edge(bin + 1, size, bins() - 1), source_size());
  uvec4 largest = all(lessThan(first, end)) ? neutral(LARGEST, false) : uvec4(0);
  for (int row = first.y; row < end.y; ++row) {
    for (int column = first.x; column < end.x; ++column) {
      largest = combine(LARGEST, false, largest, source_words(c, ivec3(column, row, 0)));
    }
  }
  return largest;
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = own_pixel(), in_image = c;
  vec4 given = boxes_float4(boxes_index(at(c[1], 0)), 4);
  precise vec4 box = vec4(nearby(given.x), nearby(given.y), nearby(given.z), nearby(given.w)) * SCALE - (ALIGNED ? 0.5 : 0.0);
  vec2 start = vec2(nearby(box.x), nearby(box.y)), end = vec2(nearby(box.z), nearby(box.w));
  in_image[1] = int(images_load(images_index(at(0, c[1]))));
  uvec4 result = uvec4(0);
  if (uint(in_image[1]) < IMAGES) {
    result = WHOLE_PIXELS ? pool_pixels(in_image, rounded(start), rounded(end)) : pool_samples(in_image, start, end);
  }
  emit4(c, lanes_at(c), result);
}
