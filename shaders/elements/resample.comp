#version 450
#extension GL_GOOGLE_include_directive : require
// Turns, resizes and crops pictures of bytes, one thread a result pixel. The result is bound as N, H, W, C.
#include "common/epilogue.glsl"
#include "common/extents.glsl"

INPUT(bytes, 7)  // Four to an element.
INPUT(frames, 8)
const int NEAREST = 0, BILINEAR = 1, BICUBIC = 2, LINEAR = 3;
const int RGB = 0, BGR = 1, GRAY = 2;
PARAMETER(int, FILTER);
PARAMETER(int, COLOR);
PARAMETER(float, BORDER);
SIZE(int, BYTE_COUNT);
PARAMETER(int, MAX_SIDE);

// An upright picture, in which pixel (x, y) starts at byte `origin + x * strides.x + y * strides.y`.
struct Picture {
  bool valid, grey;
  int origin;
  ivec2 strides, size, resized, corner;
};

Picture read_frame(int image) {
  int fields[9];
  UNROLL for (int i = 0; i < 9; ++i) fields[i] = int(frames_load(frames_index(at(image, i))));
  int first_byte = fields[0], channels = fields[3], turn = fields[4];
  Picture p = Picture(false, channels == 1, first_byte, ivec2(channels, channels * fields[1]),
                      ivec2(fields[1], fields[2]), ivec2(fields[5], fields[6]), ivec2(fields[7], fields[8]));
  p.valid = all(lessThan(uvec4(p.size, p.resized) - 1u, uvec4(MAX_SIDE))) && (channels == 1 || channels == 3) &&
            uint(first_byte) < uint(BYTE_COUNT) && p.size.y <= quotient(BYTE_COUNT - first_byte, max(p.strides.y, 1));
  bvec2 mirrored = bvec2(turn == 2 || turn == 3 || turn == 7 || turn == 8,
                         turn == 3 || turn == 4 || turn == 6 || turn == 7);
  ivec2 to_far_side = ivec2(mirrored) * (p.size - 1) * p.strides;
  p.origin += to_far_side.x + to_far_side.y;
  p.strides = mix(p.strides, -p.strides, mirrored);
  if (turn >= 5 && turn <= 8) {
    p.strides = p.strides.yx;
    p.size = p.size.yx;
  }
  return p;
}

uint word_holding(int byte) { return bytes_load(bytes_index(at(0, byte >> 2))); }

ivec3 levels(Picture p, int column, int row) {
  int byte = p.origin + column * p.strides.x + row * p.strides.y, shift = (byte & 3) * 8;
  uint word = word_holding(byte) >> shift | word_holding(byte + (p.grey ? 0 : 2)) << 8 << (24 - shift);
  uvec3 rgb = (uvec3(word) >> (p.grey ? uvec3(0) : uvec3(0, 8, 16))) & 0xFFu;
  if (COLOR == GRAY) return ivec3((rgb.r * 19595u + rgb.g * 38470u + rgb.b * 7471u + 32768u) >> 16);
  return ivec3(COLOR == BGR ? rgb.bgr : rgb);
}

// The pixels that Pillow mixes along one axis. Distances are in parts of a pixel that make them whole numbers.
struct Taps {
  int first, end;
  int first_distance, pace, span;  // From the centre, from one pixel to the next, and to where the filter's lobe ends.
  float total, unit;               // Of their heights, and what turns a height into a weight.
};

const int WEIGHT_BITS = 22;

float height_of(Taps taps, int pixel) {
  int distance = abs(taps.first_distance + (pixel - taps.first) * taps.pace);
  if (FILTER != BICUBIC) return float(max(taps.span - distance, 0));
  float d = float(distance) / float(taps.span);
  return d < 1.0 ? (1.5 * d - 2.5) * d * d + 1.0 : d < 2.0 ? ((2.5 - 0.5 * d) * d - 4.0) * d + 2.0 : 0.0;
}

// The centre lies `rest` past the start of pixel `whole`.
Taps taps_around(int whole, int rest, int size, int resized) {
  Taps taps = Taps(0, 0, 0, 2 * resized, 2 * max(size, resized), 0.0, 0.0);
  int reach = FILTER == BICUBIC ? 2 * taps.span : taps.span;
  taps.first = max(whole + int(floor(float(rest - reach) / float(taps.pace) + 0.5)), 0);
  taps.end = min(whole + int(floor(float(rest + reach) / float(taps.pace) + 0.5)), size);
  taps.first_distance = (taps.first - whole) * taps.pace + resized - rest;
  for (int pixel = taps.first; pixel < taps.end; ++pixel) taps.total += height_of(taps, pixel);
  taps.unit = float(1 << WEIGHT_BITS) / taps.total;
  return taps;
}

// Many sums lie half way between two levels, where the last bit of a weight decides. Whole heights allow an exact one.
int weight_of(Taps taps, int pixel) {
  float height = height_of(taps, pixel);
  int weight = int(roundEven(height * taps.unit)), total = int(min(taps.total, 1 << 24));
  if (FILTER == BICUBIC || total == 1 << 24) return weight;
  int left_over = (int(height) << (WEIGHT_BITS + 1)) + total - 2 * total * weight;
  return weight + int(left_over >= 2 * total) - int(left_over < 0);
}

ivec3 whole_levels(ivec3 sums) { return clamp((sums + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 0, 255); }

// OpenCV's fixed-point arithmetic, bit for bit: a grey level can move a small detector's box by pixels.
ivec3 interpolate(Picture p, vec2 position) {
  ivec2 first = ivec2(floor(position));
  vec2 fraction = position - vec2(first);
  if (first.x < 0 || first.x >= p.size.x - 1) fraction.x = 0.0;
  ivec2 weights[2] = {ivec2(roundEven((1.0 - fraction) * 2048.0)), ivec2(roundEven(fraction * 2048.0))};
  ivec2 columns = clamp(first.xx + ivec2(0, 1), 0, p.size.x - 1);
  ivec3 sum = ivec3(2);
  UNROLL for (int i = 0; i < 2; ++i) {
    int row = clamp(first.y + i, 0, p.size.y - 1);
    ivec3 line = levels(p, columns.x, row) * weights[0].x + levels(p, columns.y, row) * weights[1].x;
    sum += (line >> 4) * weights[i].y >> 16;
  }
  return sum >> 2;
}

ivec3 resample(Picture p, ivec2 pixel) {
  // Pillow starts with the columns if they shrink by much more than the rows.
  ivec2 shrinkage = p.size - p.resized;
  if (FILTER != LINEAR && shrinkage.y > max(2 * shrinkage.x, 0)) {
    p.size = p.size.yx;
    p.strides = p.strides.yx;
    p.resized = p.resized.yx;
    pixel = pixel.yx;
  }
  // The centre is at `whole + fraction`. What an estimate leaves over is small, so it survives products that wrap.
  vec2 scale = vec2(p.size) / vec2(p.resized);
  ivec2 whole = ivec2((vec2(pixel) + 0.5) * scale), halves = 2 * p.resized;
  ivec2 rest = (2 * pixel + 1) * p.size - whole * halves;
  if (FILTER == NEAREST) {
    whole += ivec2(greaterThanEqual(rest, halves)) - ivec2(lessThan(rest, ivec2(0)));
    whole = clamp(whole, ivec2(0), p.size - 1);
    return levels(p, whole.x, whole.y);
  }
  if (FILTER == LINEAR) {
    vec2 past = vec2(rest - p.resized);
    return interpolate(p, vec2(whole) + vec2(divide(past.x, float(halves.x)), divide(past.y, float(halves.y))));
  }
  Taps across = taps_around(whole.x, rest.x, p.size.x, p.resized.x), down = taps_around(whole.y, rest.y, p.size.y, p.resized.y);
  ivec3 sums = ivec3(0);
  for (int row = down.first; row < down.end; ++row) {
    ivec3 row_sums = ivec3(0);
    for (int column = across.first; column < across.end; ++column) row_sums += weight_of(across, column) * levels(p, column, row);
    sums += weight_of(down, row) * whole_levels(row_sums);  // Pillow keeps its first pass as bytes.
  }
  return whole_levels(sums);
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = unit_coordinates(int(global_index()));
  Picture picture = read_frame(c[2]);
  ivec2 pixel = ivec2(c[4], c[3]) + picture.corner;
  vec3 result = vec3(BORDER);
  if (picture.valid && all(lessThan(uvec2(pixel), uvec2(picture.resized)))) result = vec3(resample(picture, pixel));
  emit4(c, EXTENT5, as_word(result.xyzz));
}
