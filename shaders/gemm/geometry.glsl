// Convolutions and matrix products as one implicit GEMM, of M rows by N columns over a depth of K:
//   x (group, group, image, y, x, channel)          a row is an output pixel,
//   w (group, group, column, tap y, tap x, channel) a column is an output channel,
//   y (group, group, image, y, x, column)           and the depth runs over taps, then channels.
//
// Gives: the workgroup's tile (`this_tile`), where its rows, columns and results lie (`find_row`, `find_column`,
// `output_coordinates`), and loads that suit any type and strides (`gather_x`, `gather_w`).
#ifndef GEMM_GEOMETRY_GLSL
#define GEMM_GEOMETRY_GLSL
#include "common/epilogue.glsl"
#include "windows/window.glsl"

INPUT(w, 8)
OPTIONAL_INPUT(gate, 9)  // Optional factors for x, if there is one tap.
OPTIONAL_INPUT(origins, 12)  // Optional offsets for x's rows, which then lie in any order.

SIZE(int, COLUMNS);
SIZE(int, INNER_GROUPS);
SIZE(int, CHANNEL_SPAN);  // The depth that one tap takes: CHANNELS, padded to whole loads.
PARAMETER(bool, X_VECTORS);    // Otherwise its elements are gathered, from any type and strides.
PARAMETER(bool, W_VECTORS);    // A column is then contiguous over the whole depth.
PARAMETER(bool, W_PACKED);     // Its padding is known to be zero.
PARAMETER(int, TILE_M);
PARAMETER(int, TILE_N);
PARAMETER(int, TILE_K);
PARAMETER(int, BAND);  // Neighbouring workgroups cover this many row tiles, so that they share columns in cache.
PARAMETER(int, PAD_VALUE);
PARAMETER(bool, GATED);
OPTION(bool, HAS_ORIGINS, false);
OPTION(bool, SKIPS_PADDING, false);  // Whole rows of taps often miss the input, and the padding is zero.
OPTION(bool, W_FRAGMENTS, false);  // See `order_as_fragments` in ops/lowering/weights.cpp.

DERIVED int ROWS = IMAGES * OUT_H * OUT_W;
DERIVED int DEPTH = TAPS * CHANNEL_SPAN;
DERIVED int ROW_TILES = DIVIDE_UP(ROWS, TILE_M);
DERIVED int COLUMN_TILES = DIVIDE_UP(COLUMNS, TILE_N);

// With split-K, runs of the depth are dealt in turn to several shares, whose sums are added at the end. Nothing else
// about a tiling affects the order of a sum. So a generic kernel has one tiling, and gets the bits of any other by
// summing that one's shares one after another, each as if it were the whole depth.
#if GENERIC && !defined(KEEPS_TILING)
#define REPLAYS_SHARES 1
SIZE(int, SHARES);
SIZE(int, SHARE_RUN);
int share = 0;
int STEPS = DIVIDE_UP(DIVIDE_UP(DEPTH, SHARE_RUN * SHARES) * SHARE_RUN, TILE_K);
int depth_of_share(int k) { return (quotient(k, SHARE_RUN) * SHARES + share) * SHARE_RUN + remainder(k, SHARE_RUN); }
#else
#define REPLAYS_SHARES 0
DERIVED int STEPS = DIVIDE_UP(DEPTH, TILE_K);
#define depth_of_share(k) (k)
#endif
const int MOST_STEPS = AT_MOST(STEPS, 0x7FFFFFFF);

// Loading the epilogue's operands before the main loop hides their latency. But they then hold registers throughout
// it, which pays only if they are few, or if the loop is over once its first loads arrive.
const int FEW_ITEMS = 4;
#define LOADS_OPERANDS_EARLY(items, steps_ahead) (((items) <= FEW_ITEMS ? 0 : MOST_STEPS) <= (steps_ahead))

struct Tile {
  ivec2 group;
  int row, column;
};

Tile this_tile() {
  int index = group_index();
  int within = peel(index, ROW_TILES * COLUMN_TILES);
  int first_row = quotient(within, BAND * COLUMN_TILES) * BAND;
  within -= first_row * COLUMN_TILES;
  int row = first_row + peel(within, ROW_TILES % BAND == 0 ? BAND : min(BAND, ROW_TILES - first_row));
  int inner = peel(index, INNER_GROUPS);
  return Tile(ivec2(index, inner), row * TILE_M, within * TILE_N);
}

// Rows and columns past the end repeat the last one: they are computed, and never stored.
Coordinates output_coordinates(Tile tile, int row, int column, int run) {
  row = ROWS % TILE_M == 0 ? tile.row + row : min(tile.row + row, ROWS - 1);
  int x = IMAGES * OUT_H == 1 ? row : peel(row, OUT_W);
  int y = IMAGES * OUT_H == 1 ? 0 : IMAGES == 1 ? row : peel(row, OUT_H);
  column = COLUMNS % TILE_N == 0 ? tile.column + column : min(tile.column + column, (COLUMNS - 1) / run * run);
  return Coordinates(tile.group.x, tile.group.y, IMAGES == 1 ? 0 : row, y, x, column);
}

Coordinates output_coordinates(Tile tile, int row, int column) { return output_coordinates(tile, row, column, 4); }

// The steps, as (first, end), outside which the tile has only padding to multiply. It is never empty.
ivec2 steps_within_input(Tile tile) {
  if (!SKIPS_PADDING) return ivec2(0, STEPS);
  Coordinates top = output_coordinates(tile, 0, 0), bottom = output_coordinates(tile, TILE_M - 1, 0);
  if (top[2] != bottom[2]) return ivec2(0, STEPS);
  int first_tap = min(DIVIDE_UP(max(PAD_H - bottom[3] * STRIDE_H, 0), DILATION_H), KERNEL_H - 1);
  int last_tap = clamp(max(IN_H - 1 + PAD_H - top[3] * STRIDE_H, 0) / DILATION_H, first_tap, KERNEL_H - 1);
  return ivec2(first_tap * KERNEL_W * CHANNEL_SPAN / TILE_K, DIVIDE_UP((last_tap + 1) * KERNEL_W * CHANNEL_SPAN, TILE_K));
}

// How many of the four results from here exist.
int result_count(Tile tile, int row, int column) {
  if (ROWS % TILE_M != 0 && tile.row + row >= ROWS) return 0;
  if (COLUMNS % TILE_N == 0) return 4;
  int left = COLUMNS - tile.column - column;
  return COLUMNS % 4 == 0 ? (left > 0 ? 4 : 0) : min(left, 4);
}

// Loads are never skipped, here or in the gathers below: behind a branch, each would wait for the one before.
Operands load_operands(Tile tile, int row, int column) {
  Coordinates c = output_coordinates(tile, row, column);
  return load_operands(c, COLUMNS % 4 == 0 ? 4 : min(4, COLUMNS - c[5]));
}

struct Row {
  int image_index, first_gate;
  ivec2 corner;
};

Row find_row(Tile tile, int row) {
  Coordinates c = output_coordinates(tile, row, 0);
  Coordinates image = Coordinates(c[0], c[1], c[2], 0, 0, 0);
  c[5] = 0;
  return Row(x_index(image) + (HAS_ORIGINS ? int(origins_load(origins_index(c))) : 0), GATED ? gate_index(c) : 0, window_corner(ivec2(c[4], c[3])));
}

int find_column(Tile tile, int column) {
  column = COLUMNS % TILE_N == 0 ? tile.column + column : min(tile.column + column, COLUMNS - 1);
  // In fragment order, every four columns take turns by a slice of 64 bytes.
  int turn = W_FRAGMENTS ? column & 3 : 0;
  return w_index(Coordinates(tile.group.x, tile.group.y, column - turn, 0, 0, 0)) + turn * (w_type == INT8 ? 64 : 32);
}

#if REPLAYS_SHARES
bool within_depth(int k) { return k < DEPTH; }
#else
bool within_depth(int k) { return DEPTH % TILE_K == 0 || k < DEPTH; }
#endif

// Splits a depth into (tap x, tap y, channel).
ivec3 split_depth(int k) {
  if (TAPS == 1) return ivec3(0, 0, k);
  int channel = peel(k, CHANNEL_SPAN);
  int tap_x = peel(k, KERNEL_W);
  return ivec3(tap_x, k, channel);
}

// Whether the row has an input pixel at this tap, and if so the index of the channel there.
bool find_input(Row row, ivec3 depth, out int index) {
  bool found = find_pixel(row.corner + tap_offset(depth.xy), index);
  index += row.image_index + depth.z * x_stride5;
  return found;
}

// Four elements of a row from depth k on, whatever x's type and strides.
uvec4 gather_x(Row row, int k) {
  uvec4 words;
  int index;
  if (CHANNEL_SPAN % 4 == 0) {
    bool found = find_input(row, split_depth(k), index) && within_depth(k);
    int count = CHANNELS % 4 == 0 ? 4 : CHANNEL_SPAN == 4 ? CHANNELS : clamp(CHANNELS - split_depth(k).z, 1, 4);
    words = x_load4(found ? index : row.image_index, count);
    if (GATED) words = as_word(as_float(words) * gate_float4(row.first_gate + (found ? k * gate_stride5 : 0), count));
    UNROLL for (int i = 0; i < 4; ++i) words[i] = found && i < count ? words[i] : uint(PAD_VALUE);
    return words;
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    bool found = find_input(row, split_depth(k + i), index) && within_depth(k + i);
    uint word = x_load(found ? index : row.image_index);
    words[i] = found ? word : uint(PAD_VALUE);
  }
  return words;
}

uvec4 gather_w(int column, int k) {
  uvec4 words;
  UNROLL for (int i = 0; i < 4; ++i) {
    ivec3 depth = split_depth(k + i);
    bool found = within_depth(k + i) && depth.z < CHANNELS;
    uint word = w_load(column + (found ? depth.y * w_stride3 + depth.x * w_stride4 + depth.z * w_stride5 : 0));
    words[i] = found ? word : 0u;
  }
  return words;
}

#endif
