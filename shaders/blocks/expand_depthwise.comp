#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution or a network's first one, and the depthwise convolution or max pool after it. A workgroup takes 16
// channels of a tile of the output. It first multiplies out every pixel that the tile's windows span, so the wide tensor
// between the two need not be in memory.
// x and y are (image, y, x, channel), w is (channel, depth), and `taps` is (tap y, tap x, channel).
#pragma builds matrix bfloat portable emulated
#include "blocks/middle_epilogue.glsl"
#include "blocks/add_slice.glsl"
#include "windows/window.glsl"
#include "blocks/picture_patch.glsl"
#include "blocks/squeeze.glsl"

INPUT(w, 8)
OPTIONAL_INPUT(taps, 9)
OPTIONAL_OUTPUT(kept, 12)  // The wide tensor, after the middle epilogue, if it is needed too. It then has y's shape.

PARAMETER(int, DEPTH);  // Of w: a multiple of 8.
SIZE(int, TILE_H);
SIZE(int, TILE_W);
PARAMETER(bool, SQUEEZES);  // A squeeze-excite block follows.
PARAMETER(bool, KEEPS);
PARAMETER(bool, POOLS);  // Every window then has a pixel of the wide tensor.
#if GENERIC
PARAMETER(int, MOST_SPAN_PIXELS);
PARAMETER(int, MOST_TILE_PIXELS);
#endif

DERIVED int SPAN_H = (TILE_H - 1) * STRIDE_H + KERNEL_H, SPAN_W = (TILE_W - 1) * STRIDE_W + KERNEL_W;
const int SPAN_ROOM = AT_MOST(SPAN_H * SPAN_W, MOST_SPAN_PIXELS), TILE_ROOM = AT_MOST(TILE_H * TILE_W, MOST_TILE_PIXELS);
const int LINES = 2 * DIVIDE_UP(SPAN_ROOM, THREADS / 2);  // The pixels of the span that a lane has a part of.
const int SLICES = DIVIDE_UP(DEPTH, 32);
const int ITEMS = DIVIDE_UP(TILE_ROOM, THREADS / 4);  // The pixels of the tile that a thread finishes.

#define NO_PIXEL vec4(POOLS ? -INFINITY : 0.0)

shared vec4 expanded[SPAN_ROOM * 4];
shared vec4 shared_taps[TAPS * 4];

// In both halves of the kernel, a thread has the same four channels, and its quad the same number.
int image, first_channel, channel, quad, quad_lane;
ivec2 corner;
uvec4 x_vectors[LINES * SLICES], w_vectors[2 * SLICES], tap;
Operands inner_operands[LINES], kept_operands[ITEMS], operands[ITEMS];

int span_pixel(int line) { return line * (THREADS / 4) + quad; }
int tile_pixel(int item) { return item * (ADDERS / 4) + quad; }

// Whether the input has this pixel of the span. Otherwise it is padding, or past the span.
bool find_span_pixel(int pixel, out ivec2 position) {
  position = window_corner(corner) + ivec2(remainder(pixel, SPAN_W), quotient(pixel, SPAN_W));
  return pixel < SPAN_H * SPAN_W && all(lessThan(uvec2(position), uvec2(IN_W, IN_H)));
}

ivec2 place_in_tile(int item) {
  int pixel = min(tile_pixel(item), TILE_H * TILE_W - 1);
  return ivec2(remainder(pixel, TILE_W), quotient(pixel, TILE_W));
}

void fetch_all() {
  if (READS_PICTURE) fetch_patch(image, window_corner(corner), ivec2(SPAN_W, SPAN_H));
  UNROLL for (int i = 0; i < 2 * SLICES; ++i) {
    int k = i / 2 * 32 + quad_lane * 8, column = min(first_channel + dealt_column(quad % 8, i % 2), CHANNELS - 1);
    w_vectors[i] = uvec4(0u);
    if (DEPTH % 32 == 0 || k < DEPTH) w_vectors[i] = w_quads.data[quotient(w_index(at(column, k)), 8)];
  }
  UNROLL for (int line = 0; line < LINES; ++line) {
    ivec2 position;
    bool found = find_span_pixel(span_pixel(line), position);
    int first = quotient(x_index(at(image, position.y, position.x, 0)), 8) + quad_lane;
    UNROLL for (int slice = 0; slice < SLICES; ++slice) {
      x_vectors[line * SLICES + slice] = uvec4(0u);
      if (!READS_PICTURE && found && (DEPTH % 32 == 0 || slice * 32 + quad_lane * 8 < DEPTH)) x_vectors[line * SLICES + slice] = x_quads.data[first + slice * 4];
    }
    inner_operands[line] = load_inner_operands(at(image, found ? position.y : 0, found ? position.x : 0, channel), 4);
  }
  int own_tap = min(quad, TAPS - 1);
  if (!POOLS) tap = taps_fetch4(taps_index(at(quotient(own_tap, KERNEL_W), remainder(own_tap, KERNEL_W), channel)), 4);
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    ivec2 pixel = min(corner + place_in_tile(item), ivec2(OUT_W, OUT_H) - 1);
    kept_operands[item] = load_middle_operands(at(image, pixel.y, pixel.x, channel), 4);
    operands[item] = load_last_operands(at(image, pixel.y, pixel.x, channel), 4);
  }
  if (SQUEEZES) fetch_squeeze_weights(first_channel, CHANNELS);
}

uvec4 x_vector_of(int line, int slice) {
  if (!READS_PICTURE) return x_vectors[line * SLICES + slice];
  int pixel = min(span_pixel(line), SPAN_H * SPAN_W - 1);
  return patch_vector(ivec2(remainder(pixel, SPAN_W), quotient(pixel, SPAN_W)), slice, quad_lane);
}

void expand() {
  UNROLL for (int upper = 0; upper < LINES; upper += 2) {
    QuadSums(float) sums = no_sums(float);
    UNROLL for (int slice = 0; slice < SLICES; ++slice) {
      add_slice(sums, x_vector_of(upper, slice), x_vector_of(upper + 1, slice), w_vectors[2 * slice], w_vectors[2 * slice + 1]);
    }
    settle(sums);
    UNROLL for (int i = 0; i < 2; ++i) {
      vec4 own = as_float(apply_inner_epilogue(as_word(row_of(sums, i)), inner_operands[upper + i]));
      ivec2 position;
      int pixel = span_pixel(upper + i);
      if (pixel < SPAN_H * SPAN_W) expanded[pixel * 4 + quad_lane] = find_span_pixel(pixel, position) ? own : NO_PIXEL;
    }
  }
  if (!POOLS && quad < TAPS) shared_taps[quad * 4 + quad_lane] = as_float(taps_unpack4(tap));
}

// Returns the sum of the results that it stored.
vec4 convolve() {
  vec4 sums[ITEMS], total = vec4(0);
  UNROLL for (int item = 0; item < ITEMS; ++item) sums[item] = NO_PIXEL;
  UNROLL for (int i = 0; i < TAPS; ++i) {
    vec4 weight = shared_taps[i * 4 + quad_lane];
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      ivec2 first = place_in_tile(item) * ivec2(STRIDE_W, STRIDE_H);
      int pixel = first.y * SPAN_W + first.x + i / KERNEL_W * SPAN_W + i % KERNEL_W;
      vec4 next = expanded[pixel * 4 + quad_lane];
      if (POOLS) UNROLL for (int lane = 0; lane < 4; ++lane) sums[item][lane] = larger(sums[item][lane], next[lane]);
      else sums[item] = fma(next, weight, sums[item]);
    }
  }
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    ivec2 pixel = corner + place_in_tile(item);
    uvec4 results = apply_last_epilogue(as_word(sums[item]), operands[item]);
    if (tile_pixel(item) < TILE_H * TILE_W && all(lessThan(pixel, ivec2(OUT_W, OUT_H))) && first_channel + quad_lane * 4 < CHANNELS) {
      y_store4(y_index(at(image, pixel.y, pixel.x, channel)), 4, results);
      total += as_float(results);
      if (KEEPS) {
        ivec2 centre = place_in_tile(item) + ivec2(PAD_W, PAD_H);
        uvec4 own = as_word(expanded[(centre.y * SPAN_W + centre.x) * 4 + quad_lane]);
        kept_store4(kept_index(at(image, pixel.y, pixel.x, channel)), 4, apply_middle_epilogue(own, kept_operands[item]));
      }
    }
  }
  return total;
}

void main() {
  const int TILES_ACROSS = DIVIDE_UP(OUT_W, TILE_W), TILES_DOWN = DIVIDE_UP(OUT_H, TILE_H);
  image = group_index();
  int workgroup = peel(image, DIVIDE_UP(CHANNELS, 16) * TILES_ACROSS * TILES_DOWN), tile = workgroup;
  first_channel = peel(tile, DIVIDE_UP(CHANNELS, 16)) * 16;
  corner = ivec2(remainder(tile, TILES_ACROSS) * TILE_W, quotient(tile, TILES_ACROSS) * TILE_H);
  quad = subgroup_index() * 8 + quotient(lane_index(), 4);
  quad_lane = remainder(lane_index(), 4);
  channel = min(first_channel + quad_lane * 4, CHANNELS - 4);

  fetch_all();
  barrier();  // The compiler puts no load off past it.
  if (READS_PICTURE) share_patch();
  expand();
  barrier();
#if GENERIC
  vec4 total = quad < ADDERS / 4 ? convolve() : vec4(0);
#else
  vec4 total = convolve();
#endif
  if (SQUEEZES) squeeze(total, quad * 4 + quad_lane, image, workgroup);
}
