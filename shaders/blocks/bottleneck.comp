#version 450
#extension GL_GOOGLE_include_directive : require
// A 1x1 convolution down to a few channels, and a convolution of those. A workgroup works out the first for the span of
// a tile of at most 16 pixels, a fragment in each subgroup. Then each subgroup takes 16 columns of the second.
// x and y are (image, y, x, channel), w is (channel, depth), and `next` is (column, tap and channel). The operands of the
// inner epilogue are the same for all pixels.
#pragma builds matrix bfloat portable emulated
#include "common/epilogue.glsl"
#include "blocks/add_slice.glsl"
#include "blocks/span.glsl"

INPUT(w, 8)
INPUT(next, 9)

PARAMETER(int, DEPTH);    // Of x. It and MIDDLE, the channels between the layers, are multiples of 8,
PARAMETER(int, MIDDLE);
PARAMETER(int, COLUMNS);  // and this is one of 4.

const int NEXT_DEPTH = TAPS * MIDDLE;
const int SLICES = DIVIDE_UP(DEPTH, 32), NEXT_SLICES = DIVIDE_UP(NEXT_DEPTH, 32);
const int MIDDLE_BLOCKS = DIVIDE_UP(MIDDLE, 16), FRAGMENTS = DIVIDE_UP(SPAN, 16) * MIDDLE_BLOCKS;
const int PIXEL_FOURS = MIDDLE / 4;

shared uvec2 narrowed[SPAN * PIXEL_FOURS];

int quad, quad_lane;
int upper_pixel, first_channel;  // Of this lane's two pixels in the span, and of its subgroup's fragment there.
int first_column;                // Of the subgroup.
uvec4 x_vectors[SLICES][2], w_vectors[SLICES][2], next_vectors[NEXT_SLICES][2];
Operands inner_operands, operands[2];

bool has_fragment() { return FRAGMENTS == THREADS / 32 || subgroup_index() < FRAGMENTS; }
bool is_within(int depth, int slice) { return slice * 32 + 32 <= depth || slice * 32 + quad_lane * 8 < depth; }

// Whether the lane's four results in its upper or lower row exist. If not, `c` is that of some that do.
bool find_results(int lower, out Coordinates c) {
  ivec2 position;
  bool found = find_tile_pixel(lower * 8 + quad, position);
  c = at(image, position.y, position.x, min(first_column + quad_lane * 4, COLUMNS - 4));
  return found && first_column + quad_lane * 4 < COLUMNS;
}

void fetch_all() {
  UNROLL for (int i = 0; i < 2; ++i) {
    ivec2 position;
    bool found = find_span_pixel(upper_pixel + i * 8, position);
    int pixel = quotient(x_index(at(image, position.y, position.x, 0)), 8) + quad_lane;
    int line = quotient(w_index(at(min(first_channel + dealt_column(quad, i), MIDDLE - 1), 0)), 8) + quad_lane;
    UNROLL for (int slice = 0; slice < SLICES; ++slice) {
      x_vectors[slice][i] = w_vectors[slice][i] = uvec4(0u);
      if (found && is_within(DEPTH, slice)) x_vectors[slice][i] = x_quads.data[pixel + slice * 4];
      if (has_fragment() && is_within(DEPTH, slice)) w_vectors[slice][i] = w_quads.data[line + slice * 4];
    }
  }
  inner_operands = load_inner_operands(at(image, 0, 0, min(first_channel + quad_lane * 4, MIDDLE - 4)), 4);
  UNROLL for (int i = 0; i < 2; ++i) {
    int line = quotient(next_index(at(min(first_column + dealt_column(quad, i), COLUMNS - 1), 0)), 8) + quad_lane;
    UNROLL for (int slice = 0; slice < NEXT_SLICES; ++slice) {
      next_vectors[slice][i] = uvec4(0u);
      if (is_within(NEXT_DEPTH, slice)) next_vectors[slice][i] = next_quads.data[line + slice * 4];
    }
    Coordinates c;
    find_results(i, c);
    operands[i] = load_operands(c, 4);
  }
}

void narrow_span() {
  QuadSums(float) sums = no_sums(float);
  UNROLL for (int slice = 0; slice < SLICES; ++slice) {
    add_slice(sums, x_vectors[slice][0], x_vectors[slice][1], w_vectors[slice][0], w_vectors[slice][1]);
  }
  settle(sums);
  UNROLL for (int lower = 0; lower < 2; ++lower) {
    int pixel = upper_pixel + lower * 8, channel = first_channel + quad_lane * 4;
    if (pixel >= SPAN || channel >= MIDDLE) continue;
    ivec2 position;
    uvec4 results = apply_inner_epilogue(as_word(row_of(sums, lower)), inner_operands);
    if (!find_span_pixel(pixel, position)) results = uvec4(0u);
    if (HALF_TYPE == FP16) guard_half(results);
    narrowed[pixel * PIXEL_FOURS + quotient(channel, 4)] = narrow(results, HALF_TYPE);
  }
}

// The lane's eight elements of a slice of the window of one of the tile's pixels.
uvec4 window_vector(int pixel, int slice) {
  int k = min(slice * 32 + quad_lane * 8, NEXT_DEPTH - 8);
  int first = (window_start(pixel) + tap_distance(quotient(k, MIDDLE))) * PIXEL_FOURS + quotient(remainder(k, MIDDLE), 4);
  uvec4 vector = uvec4(narrowed[first], narrowed[first + 1]);
  return is_within(NEXT_DEPTH, slice) ? vector : uvec4(0u);
}

void convolve() {
  QuadSums(float) sums = no_sums(float);
  UNROLL for (int slice = 0; slice < NEXT_SLICES; ++slice) {
    add_slice(sums, window_vector(quad, slice), window_vector(quad + 8, slice), next_vectors[slice][0], next_vectors[slice][1]);
  }
  settle(sums);
  UNROLL for (int lower = 0; lower < 2; ++lower) {
    Coordinates c;
    uvec4 results = apply_epilogue(as_word(row_of(sums, lower)), operands[lower]);
    if (find_results(lower, c)) y_store4(y_index(c), 4, results);
  }
}

void main() {
  int index = group_index();
  first_column = peel(index, DIVIDE_UP(COLUMNS, THREADS / 2)) * (THREADS / 2) + subgroup_index() * 16;
  start_tile(index);
  quad = quotient(lane_index(), 4);
  quad_lane = remainder(lane_index(), 4);
  first_channel = remainder(subgroup_index(), MIDDLE_BLOCKS) * 16;
  upper_pixel = quotient(subgroup_index(), MIDDLE_BLOCKS) * 16 + quad;

  fetch_all();
  barrier();  // The compiler puts no load off past it.
  narrow_span();
  barrier();
  convolve();
}
