#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution, a depthwise one and another 1x1, with an epilogue each. A workgroup takes a tile of at most 8
// pixels through all three. Each subgroup has 32 of the wide channels, and so one share of the last layer's sums.
// x and y are (image, y, x, channel), w is (channel, depth), `taps` is (tap y, tap x, channel), and `projector` is
// (column, channel). The operands of the first two epilogues are the same for all pixels.
#pragma builds matrix bfloat portable emulated
#include "blocks/middle_epilogue.glsl"
#include "blocks/add_slice.glsl"
#include "blocks/span.glsl"

INPUT(w, 8)
INPUT(taps, 9)
INPUT(projector, 10)

PARAMETER(int, DEPTH);    // Of x. It and CHANNELS are multiples of 8,
PARAMETER(int, COLUMNS);  // and this is one of 4.

// A lane has a part of every eighth pixel and tap.
const int SPAN_LINES = 2 * DIVIDE_UP(SPAN, 16), TAP_LINES = DIVIDE_UP(TAPS, 8);
const int SLICES = DIVIDE_UP(DEPTH, 32), BLOCKS = DIVIDE_UP(COLUMNS, 16);
const int PIXEL_ITEMS = 4 * BLOCKS, TILE_ITEMS = TILE * PIXEL_ITEMS;  // An item is four columns of one pixel.
const int ITEMS = DIVIDE_UP(TILE_ITEMS, THREADS);

// A subgroup's room first holds its channels of the span and of the taps, and then its share of the sums.
const int ROOM = 4 * (SPAN + TAPS) > TILE_ITEMS ? 4 * (SPAN + TAPS) : TILE_ITEMS;
shared uvec4 rooms[THREADS / 32 * ROOM];

int quad, quad_lane, channel;  // A lane has eight channels from there on.
int own_room;                  // With the lane's place in its quad.
bool has_channels;             // If not, it repeats the last ones.
uvec4 x_vectors[SPAN_LINES][SLICES], w_vectors[4][SLICES], tap_vectors[TAP_LINES], projector_vectors[2 * BLOCKS];
Operands inner_operands[2], middle_operands[2], operands[ITEMS];

// Whether the thread's i-th item exists. If not, `c` is that of one that does.
bool find_item(int i, out Coordinates c) {
  int pixel = i * THREADS + thread_index(), column = peel(pixel, PIXEL_ITEMS) * 4;
  ivec2 position;
  bool found = find_tile_pixel(pixel, position);
  c = at(image, position.y, position.x, min(column, COLUMNS - 4));
  return found && column < COLUMNS;
}

void fetch_all() {
  UNROLL for (int slice = 0; slice < SLICES; ++slice) {
    int k = slice * 32 + quad_lane * 8;
    bool within_depth = slice * 32 + 32 <= DEPTH || k < DEPTH;
    UNROLL for (int i = 0; i < 4; ++i) {
      // Channels are dealt to the lines of two fragments in the order that makes each lane's sums neighbours.
      int line = min(subgroup_index() * 32 + quad / 2 * 8 + i * 2 + quad % 2, CHANNELS - 1);
      w_vectors[i][slice] = uvec4(0u);
      if (within_depth) w_vectors[i][slice] = w_quads.data[quotient(w_index(at(line, k)), 8)];
    }
    UNROLL for (int line = 0; line < SPAN_LINES; ++line) {
      ivec2 position;
      x_vectors[line][slice] = uvec4(0u);
      if (find_span_pixel(line * 8 + quad, position) && within_depth) {
        x_vectors[line][slice] = x_quads.data[quotient(x_index(at(image, position.y, position.x, quad_lane * 8)), 8) + slice * 4];
      }
    }
  }
  UNROLL for (int i = 0; i < 2; ++i) inner_operands[i] = load_inner_operands(at(image, 0, 0, channel + 4 * i), 4);
  UNROLL for (int line = 0; line < TAP_LINES; ++line) {
    int tap = min(line * 8 + quad, TAPS - 1);
    tap_vectors[line] = taps_quads.data[quotient(taps_index(at(quotient(tap, KERNEL_W), remainder(tap, KERNEL_W), channel)), 8)];
  }
  UNROLL for (int i = 0; i < 2; ++i) middle_operands[i] = load_middle_operands(at(image, 0, 0, channel + 4 * i), 4);
  UNROLL for (int i = 0; i < 2 * BLOCKS; ++i) {
    int column = min(i / 2 * 16 + dealt_column(quad, i % 2), COLUMNS - 1);
    projector_vectors[i] = uvec4(0u);
    if (has_channels) projector_vectors[i] = projector_quads.data[quotient(projector_index(at(column, channel)), 8)];
  }
  UNROLL for (int i = 0; i < ITEMS; ++i) {
    Coordinates c;
    find_item(i, c);
    operands[i] = load_last_operands(c, 4);
  }
}

// Zeros, unless the eight results exist.
uvec4 as_halves(uvec4 results[2], bool exist) {
  if (!exist) return uvec4(0u);
  if (HALF_TYPE == FP16) UNROLL for (int i = 0; i < 2; ++i) guard_half(results[i]);
  return uvec4(narrow(results[0], HALF_TYPE), narrow(results[1], HALF_TYPE));
}

void expand() {
  UNROLL for (int upper = 0; upper < SPAN_LINES; upper += 2) {
    uvec4 results[2][2];
    UNROLL for (int i = 0; i < 2; ++i) {
      QuadSums(float) sums = no_sums(float);
      UNROLL for (int slice = 0; slice < SLICES; ++slice) {
        add_slice(sums, x_vectors[upper][slice], x_vectors[upper + 1][slice], w_vectors[2 * i][slice], w_vectors[2 * i + 1][slice]);
      }
      settle(sums);
      UNROLL for (int lower = 0; lower < 2; ++lower) results[lower][i] = apply_inner_epilogue(as_word(row_of(sums, lower)), inner_operands[i]);
    }
    UNROLL for (int line = upper; line < upper + 2; ++line) {
      ivec2 position;
      int pixel = line * 8 + quad;
      if (line * 8 < SPAN && pixel < SPAN) rooms[own_room + 4 * pixel] = as_halves(results[line - upper], find_span_pixel(pixel, position) && has_channels);
    }
  }
  UNROLL for (int line = 0; line < TAP_LINES; ++line) {
    if (line * 8 + quad < TAPS) rooms[own_room + 4 * (SPAN + line * 8 + quad)] = tap_vectors[line];
  }
}

vec4 four_floats(uvec4 halves, int second) { return as_float(widen(second == 0 ? halves.xy : halves.zw, HALF_TYPE)); }

uvec4 convolve(int pixel) {
  int first = own_room + 4 * window_start(pixel);
  vec4 sums[2] = vec4[2](vec4(0), vec4(0));
  UNROLL for (int tap = 0; tap < TAPS; ++tap) {
    uvec4 values = rooms[first + 4 * tap_distance(tap)], weights = rooms[own_room + 4 * (SPAN + tap)];
    UNROLL for (int i = 0; i < 2; ++i) sums[i] = fma(four_floats(values, i), four_floats(weights, i), sums[i]);
  }
  uvec4 results[2];
  UNROLL for (int i = 0; i < 2; ++i) results[i] = apply_middle_epilogue(as_word(sums[i]), middle_operands[i]);
  ivec2 position;
  return as_halves(results, find_tile_pixel(pixel, position) && has_channels);
}

// The tile fills only the upper half of a fragment.
void project(uvec4 filtered) {
  UNROLL for (int block = 0; block < BLOCKS; ++block) {
    QuadSums(float) sums = no_sums(float);
    add_slice(sums, filtered, uvec4(0u), projector_vectors[2 * block], projector_vectors[2 * block + 1]);
    settle(sums);
    if (quad < TILE) rooms[own_room + quad * PIXEL_ITEMS + 4 * block] = as_word(row_of(sums, 0));
  }
}

void finish_item(int i) {
  Coordinates c;
  if (!find_item(i, c)) return;
  vec4 total = as_float(rooms[i * THREADS + thread_index()]);
  UNROLL for (int share = 1; share < THREADS / 32; ++share) total += as_float(rooms[share * ROOM + i * THREADS + thread_index()]);
  y_store4(y_index(c), 4, apply_last_epilogue(as_word(total), operands[i]));
}

void main() {
  start_tile(group_index());
  quad = quotient(lane_index(), 4);
  quad_lane = remainder(lane_index(), 4);
  own_room = subgroup_index() * ROOM + quad_lane;
  has_channels = CHANNELS % 32 == 0 || subgroup_index() * 32 + quad_lane * 8 < CHANNELS;
  channel = min(subgroup_index() * 32 + quad_lane * 8, CHANNELS - 8);

  fetch_all();
  barrier();  // The compiler puts no load off past it.
  expand();
  barrier();
  uvec4 filtered = convolve(quad);
  barrier();
  project(filtered);
  barrier();
  UNROLL for (int i = 0; i < ITEMS; ++i) finish_item(i);
}
