// A 1x1 convolution so short that every load is in flight at once, for kernels that do something to its rows before
// or after. A workgroup has a tile of one image's pixels, and BLOCKS blocks of 16 columns. A subgroup takes 16 of those
// pixels, and TURNS slices of 32 channels, so SPLIT subgroups share each sum.
// x and y are (image, y, x, channel), and w is (column, channel).
//
// Gives: `start_tile`; `x_vectors`, which the kernel or `fetch_x` fills; `share_sums`; and the items that a thread then
// finishes, each of which is four columns of one pixel.
#ifndef BLOCKS_SHORT_PRODUCT_GLSL
#define BLOCKS_SHORT_PRODUCT_GLSL
#include "common/epilogue.glsl"
#include "blocks/add_slice.glsl"
#include "windows/window.glsl"

INPUT(w, 8)
PARAMETER(int, COLUMNS);
PARAMETER(int, SPLIT);
PARAMETER(int, TURNS);
PARAMETER(int, BLOCKS);

const int TILE_PIXELS = THREADS / 32 / SPLIT * 16;
const int PIXEL_ITEMS = 4 * BLOCKS, TILE_ITEMS = TILE_PIXELS * PIXEL_ITEMS;
const int ITEMS = DIVIDE_UP(TILE_ITEMS, THREADS);
DERIVED int PIXELS = OUT_H * OUT_W;

shared vec4 shared_sums[SPLIT * TILE_ITEMS];

int image, first_pixel, first_column;
int share, upper_line;  // This subgroup's share of the depth, and the first of this lane's two pixels in the tile.
uvec4 x_vectors[TURNS][2], w_vectors[TURNS][2 * BLOCKS];

// The first of a lane's eight. Those past the end repeat the last ones, and are multiplied as zeros.
int unclamped_channel(int turn) { return (turn * SPLIT + share) * 32 + lane_index() % 4 * 8; }
int channel_in(int turn) { return min(unclamped_channel(turn), CHANNELS - 8); }
uvec4 within_depth(uvec4 vector, int turn) {
  return (turn + 1) * SPLIT * 32 <= CHANNELS || unclamped_channel(turn) < CHANNELS ? vector : uvec4(0u);
}

// As (x, y). Those past the end repeat the last one.
ivec2 position_of(int pixel) {
  pixel = min(pixel, PIXELS - 1);
  return ivec2(remainder(pixel, OUT_W), quotient(pixel, OUT_W));
}

// Each image has `tiles` workgroups for every run of columns. It starts the loads of w.
void start_tile(int tiles) {
  image = group_index();
  first_column = peel(image, DIVIDE_UP(COLUMNS, 16 * BLOCKS)) * 16 * BLOCKS;
  first_pixel = peel(image, tiles) * TILE_PIXELS;
  int quad = quotient(lane_index(), 4);
  share = remainder(subgroup_index(), SPLIT);
  upper_line = quotient(subgroup_index(), SPLIT) * 16 + quad;
  UNROLL for (int i = 0; i < 2 * BLOCKS; ++i) {
    int column = min(first_column + i / 2 * 16 + dealt_column(quad, i % 2), COLUMNS - 1);
    UNROLL for (int turn = 0; turn < TURNS; ++turn) w_vectors[turn][i] = w_quads.data[quotient(w_index(at(column, channel_in(turn))), 8)];
  }
}

uvec4 load_x(ivec2 position, int turn) { return x_quads.data[quotient(x_index(at(image, position.y, position.x, channel_in(turn))), 8)]; }

void fetch_x(int first) {
  UNROLL for (int i = 0; i < 2 * TURNS; ++i) x_vectors[i / 2][i % 2] = load_x(position_of(first + upper_line + i % 2 * 8), i / 2);
}

// A barrier must come between this and `total_of`.
void share_sums() {
  UNROLL for (int block = 0; block < BLOCKS; ++block) {
    QuadSums(float) sums = no_sums(float);
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
      add_slice(sums, within_depth(x_vectors[turn][0], turn), within_depth(x_vectors[turn][1], turn),
                within_depth(w_vectors[turn][2 * block], turn), within_depth(w_vectors[turn][2 * block + 1], turn));
    }
    settle(sums);
    int upper = share * TILE_ITEMS + upper_line * PIXEL_ITEMS + block * 4 + lane_index() % 4;
    UNROLL for (int lower = 0; lower < 2; ++lower) shared_sums[upper + lower * 8 * PIXEL_ITEMS] = row_of(sums, lower);
  }
}

int nth_item(int i) { return i * THREADS + thread_index(); }
int item_pixel(int i) { return first_pixel + quotient(nth_item(i), PIXEL_ITEMS); }
int item_column(int i) { return first_column + remainder(nth_item(i), PIXEL_ITEMS) * 4; }
bool has_item(int i) { return nth_item(i) < TILE_ITEMS && item_pixel(i) < PIXELS && item_column(i) < COLUMNS; }

Coordinates item_coordinates(int i) {
  ivec2 position = position_of(item_pixel(i));
  return at(image, position.y, position.x, min(item_column(i), (COLUMNS - 1) / 4 * 4));
}

// How many of the four columns from these coordinates exist.
int count_at(Coordinates c) { return COLUMNS % 4 == 0 ? 4 : min(4, COLUMNS - c[5]); }

uvec4 total_of(int i) {
  vec4 total = shared_sums[nth_item(i)];
  UNROLL for (int other = 1; other < SPLIT; ++other) total += shared_sums[other * TILE_ITEMS + nth_item(i)];
  return as_word(total);
}

void store_item(int i, uvec4 results) { y_store4(y_index(item_coordinates(i)), count_at(item_coordinates(i)), results); }

#endif
