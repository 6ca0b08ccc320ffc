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

vec3 levels(Picture p, int column, int row) {
  int byte = p.origin + column * p.strides.x + row * p.strides.y, shift = (byte & 3) * 8;
  uint word = word_holding(byte) >> shift | word_holding(byte + (p.grey ? 0 : 2)) << 8 << (24 - shift);
  uvec3 rgb = (uvec3(word) >> (p.grey ? uvec3(0) : uvec3(0, 8, 16))) & 0xFFu;
  if (COLOR == GRAY) return vec3((rgb.r * 19595u + rgb.g * 38470u + rgb.b * 7471u + 32768u) >> 16);
  return vec3(COLOR == BGR ? rgb.bgr : rgb);
}

float weight(float distance) {
  float d = abs(distance);
  if (FILTER != BICUBIC) return max(1.0 - d, 0.0);
  return d < 1.0 ? (1.5 * d - 2.5) * d * d + 1.0 : d < 2.0 ? ((2.5 - 0.5 * d) * d - 4.0) * d + 2.0 : 0.0;
}

vec3 whole_levels(vec3 sums) { return clamp(floor(sums + 0.5), 0.0, 255.0); }

// OpenCV's fixed-point arithmetic, bit for bit: a grey level can move a small detector's box by pixels.
vec3 interpolate(Picture p, vec2 position) {
  ivec2 first = ivec2(floor(position));
  vec2 fraction = position - vec2(first);
  if (first.x < 0 || first.x >= p.size.x - 1) fraction.x = 0.0;
  ivec2 weights[2] = {ivec2(roundEven((1.0 - fraction) * 2048.0)), ivec2(roundEven(fraction * 2048.0))};
  ivec2 columns = clamp(first.xx + ivec2(0, 1), 0, p.size.x - 1);
  ivec3 sum = ivec3(2);
  UNROLL for (int i = 0; i < 2; ++i) {
    int row = clamp(first.y + i, 0, p.size.y - 1);
    ivec3 line = ivec3(levels(p, columns.x, row)) * weights[0].x + ivec3(levels(p, columns.y, row)) * weights[1].x;
    sum += (line >> 4) * weights[i].y >> 16;
  }
  return vec3(sum >> 2);
}

vec3 resample(Picture p, ivec2 pixel) {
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
  vec2 fraction = vec2(rest) / vec2(halves);
  vec2 spread = max(scale, 1.0), reach = FILTER == BICUBIC ? 2.0 * spread : spread;
  ivec2 first = max(whole + ivec2(floor(fraction - reach + 0.5)), 0);
  ivec2 end = min(whole + ivec2(floor(fraction + reach + 0.5)), p.size);
  vec2 pace = 1.0 / spread, start = (0.5 - fraction) * pace;

  vec4 sums = vec4(0);  // The levels, then the weights.
  for (int row = first.y; row < end.y; ++row) {
    vec4 row_sums = vec4(0);
    for (int column = first.x; column < end.x; ++column) {
      row_sums += weight(start.x + float(column - whole.x) * pace.x) * vec4(levels(p, column, row), 1);
    }
    // Pillow keeps its first pass as bytes.
    vec3 resized_row = whole_levels(row_sums.xyz / row_sums.w);
    sums += weight(start.y + float(row - whole.y) * pace.y) * vec4(resized_row, 1);
  }
  return whole_levels(sums.xyz / sums.w);
}

void main() {
  if (global_index() >= WORK_ITEMS) return;
  Coordinates c = unit_coordinates(int(global_index()));
  Picture picture = read_frame(c[2]);
  ivec2 pixel = ivec2(c[4], c[3]) + picture.corner;
  vec3 result = vec3(BORDER);
  if (picture.valid && all(lessThan(uvec2(pixel), uvec2(picture.resized)))) result = resample(picture, pixel);
  emit4(c, EXTENT5, as_word(result.xyzz));
}
