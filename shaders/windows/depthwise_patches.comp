#version 450
#extension GL_GOOGLE_include_directive : require
// Depthwise convolution on matrices, with no stride or dilation. x and y are (image, y, x, channel).
//
// A workgroup loads a patch with its halo, and each subgroup computes one plane of it: 8 channels of 16 rows. A line of
// a fragment (see common/quads.glsl) is a pair of pixels in one row. The right fragment takes a pair of inputs to a pair
// of results, and is zero wherever their channels differ. That wastes 7 products in 8, and still outruns plain arithmetic.
// Those zeros would spread an infinity or a NaN, so it reports one as an overflow. Under `auto`, the layer then runs in fp32.
#pragma builds matrix portable emulated
#define SUM float
#include "common/epilogue.glsl"
#include "common/quads.glsl"
#include "windows/window.glsl"

INPUT(w, 8)             // (channel, tap y, tap x). A row of taps is padded to one vector, and there are at most 8.
PARAMETER(int, PAIRS);  // Of results, in a row of the tile.
SIZE(int, TILES);
SIZE(int, GROUPS);  // Shared memory has room for few, so each takes tiles in turn, and loads one while it computes another.

const int PLANES = THREADS / 32, TILE_H = 16, TILE_W = 2 * PAIRS;
const int REACH = KERNEL_W / 2 + 1;  // The pairs of inputs under a pair of results.
const int PATCH_H = TILE_H + KERNEL_H - 1, PATCH_W = 2 * (PAIRS + REACH - 1);
const int LOADS = DIVIDE_UP(PATCH_H * PATCH_W, 32);

// A plane's sums take the place of its inputs. Each pitch spreads the lanes that use it over the banks.
const int ROW_PITCH = PATCH_W + 1, SUMS_PITCH = 4 * (PAIRS | 1);
const int PLANE_SIZE = PATCH_H * ROW_PITCH > TILE_H * SUMS_PITCH ? PATCH_H * ROW_PITCH : TILE_H * SUMS_PITCH;
const int PLANE_PITCH = DIVIDE_UP(PLANE_SIZE, 8) * 8 + 8 / PLANES;
shared uvec4 staged[PLANES * PLANE_PITCH];

struct Tile {
  int image, channel;
  ivec2 corner;  // Its first output pixel, as (x, y).
};

uvec4 loaded[LOADS];
uvec4 taps[KERNEL_H];  // For the channel of this lane's quad.
Operands operands[TILE_W];
QuadSums(float) sums[PAIRS];

Tile find_tile(int index) {
  Tile tile;
  tile.channel = peel(index, DIVIDE_UP(CHANNELS, 8 * PLANES)) * 8 * PLANES;
  tile.corner.x = peel(index, DIVIDE_UP(OUT_W, TILE_W)) * TILE_W;
  tile.corner.y = peel(index, DIVIDE_UP(OUT_H, TILE_H)) * TILE_H;
  tile.image = index;
  return tile;
}

// Where a thread's i-th load lies in the patch, as (x, y). Spare threads repeat the last.
ivec2 place_of_load(int i) {
  int index = i * 32 + quotient(thread_index(), PLANES);
  if (i + 1 == LOADS) index = min(index, PATCH_H * PATCH_W - 1);
  return ivec2(remainder(index, PATCH_W), quotient(index, PATCH_W));
}

int loaded_plane() { return remainder(thread_index(), PLANES); }

void fetch_patch(Tile tile) {
  int channel = tile.channel + loaded_plane() * 8;
  UNROLL for (int i = 0; i < LOADS; ++i) {
    ivec2 pixel = window_corner(tile.corner) + place_of_load(i);
    loaded[i] = uvec4(0u);
    if (all(lessThan(uvec4(pixel, channel, tile.image), uvec4(IN_W, IN_H, CHANNELS, IMAGES)))) {
      loaded[i] = x_quads.data[quotient(x_index(at(tile.image, pixel.y, pixel.x, channel)), 8)];
    }
  }
}

void stage_patch(Tile tile) {
  UNROLL for (int i = 0; i < LOADS; ++i) {
    ivec2 place = place_of_load(i);
    if (CHANNELS % 8 != 0) loaded[i] = keep_first_bits(loaded[i], 16 * (CHANNELS - tile.channel - loaded_plane() * 8));
    staged[loaded_plane() * PLANE_PITCH + place.y * ROW_PITCH + place.x] = loaded[i];
  }
}

void fetch_taps(Tile tile) {
  int channel = min(tile.channel + subgroup_index() * 8 + (lane_index() >> 2), CHANNELS - 1);
  UNROLL for (int row = 0; row < KERNEL_H; ++row) taps[row] = w_quads.data[channel * KERNEL_H + row];
}

// This lane's word of a diagonal matrix that holds one tap of 8 channels.
uint diagonal(uvec4 row, int tap) {
  if (uint(tap) >= uint(KERNEL_W)) return 0u;
  int quad = lane_index() >> 2;
  uint placement = (lane_index() & 3) == quad >> 1 ? 1u << (16 * (quad & 1)) : 0u;
  return bitfieldExtract(row[(tap >> 1) & 3], 16 * (tap & 1), 16) * placement;
}

void multiply_row(int row) {
  QuadRight(HALF, 16) right[REACH];
  UNROLL for (int i = 0; i < REACH; ++i) {
    uint same_pixel = diagonal(taps[row], 2 * i);
    fill(right[i], uvec4(same_pixel, diagonal(taps[row], 2 * i + 1), diagonal(taps[row], 2 * i - 1), same_pixel));
  }
  int first = subgroup_index() * PLANE_PITCH + row * ROW_PITCH;
  UNROLL for (int pair = 0; pair < PATCH_W / 2; ++pair) {
    QuadLeft(HALF, 16) left;
    load_left(left, staged, first + 2 * pair, ROW_PITCH);
    UNROLL for (int i = 0; i < REACH; ++i) {
      if (uint(pair - i) < uint(PAIRS)) sums[pair - i] = multiply_add(left, right[i], sums[pair - i]);
    }
  }
}

// A lane has two channels of both pixels of a pair. Those that make up four channels end up two vectors apart.
void stage_sums() {
  int first = subgroup_index() * PLANE_PITCH + (lane_index() >> 2) * SUMS_PITCH + (lane_index() & 1) * 2 + (lane_index() >> 1 & 1);
  vec4 total = vec4(0);
  UNROLL for (int pair = 0; pair < PAIRS; ++pair) {
    settle(sums[pair]);
    total += row_of(sums[pair], 0) + row_of(sums[pair], 1);
    staged[first + 4 * pair] = as_word(row_of(sums[pair], 0));
    staged[first + 4 * pair + 8 * SUMS_PITCH] = as_word(row_of(sums[pair], 1));
  }
  if (any(isnan(total))) overflowed = 1u;
}

// A thread finishes four channels of one row, and its neighbours the next channels, so that stores fill whole sectors.
int own_row() { return quotient(thread_index(), 2 * PLANES); }
int own_four() { return remainder(thread_index(), 2 * PLANES); }
Coordinates result_at(Tile tile, int i) { return at(tile.image, tile.corner.y + own_row(), tile.corner.x + i, tile.channel + own_four() * 4); }
bool has_result(Coordinates c) { return all(lessThan(ivec3(c[3], c[4], c[5]), ivec3(OUT_H, OUT_W, CHANNELS))); }
int lanes_at(Coordinates c) { return CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - c[5]); }

void fetch_operands(Tile tile) {
  UNROLL for (int i = 0; i < TILE_W; ++i) {
    Coordinates c = result_at(tile, i);
    c = at(c[2], min(c[3], OUT_H - 1), min(c[4], OUT_W - 1), c[5] < CHANNELS ? c[5] : 0);
    operands[i] = load_operands(c, lanes_at(c));
  }
}

void finish(Tile tile) {
  if (!has_result(result_at(tile, 0))) return;
  int first = (own_four() >> 1) * PLANE_PITCH + own_row() * SUMS_PITCH + (own_four() & 1);
  uvec4 results[TILE_W];
  UNROLL for (int i = 0; i < TILE_W; ++i) {
    results[i] = apply_epilogue(half_of(staged[first + i / 2 * 4], staged[first + i / 2 * 4 + 2], i % 2), operands[i]);
  }
  UNROLL for (int i = 0; i < TILE_W; ++i) {
    Coordinates c = result_at(tile, i);
    if (OUT_W % TILE_W == 0 || has_result(c)) y_store4(y_index(c), lanes_at(c), results[i]);
  }
}

// Loads start before a barrier, past which the compiler doesn't put them off.
void main() {
  Tile next = find_tile(group_index());
  fetch_taps(next);
  fetch_patch(next);
  [[dont_unroll]] for (int index = group_index(); index < TILES; index += GROUPS) {
    Tile tile = next;
    next = find_tile(index + GROUPS);
    stage_patch(tile);
    fetch_operands(tile);
    if (GROUPS < TILES) fetch_patch(next);
    barrier();
    UNROLL for (int pair = 0; pair < PAIRS; ++pair) sums[pair] = no_sums(float);
    // As a loop, this would outgrow what drivers unroll.
#define MULTIPLY(row) if (KERNEL_H > row) multiply_row(min(row, KERNEL_H - 1));
    MULTIPLY(0) MULTIPLY(1) MULTIPLY(2) MULTIPLY(3) MULTIPLY(4) MULTIPLY(5) MULTIPLY(6) MULTIPLY(7)
    if (GROUPS < TILES) fetch_taps(next);
    barrier();
    stage_sums();
    barrier();
    finish(tile);
    if (GROUPS == TILES) break;
    barrier();
  }
}
