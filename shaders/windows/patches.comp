#version 450
#extension GL_GOOGLE_include_directive : require
// A convolution that loads each patch of its input once, with its halo, and uses it for every tap.
//
// A workgroup computes TILE_H rows of 16 pixels, so a fragment (see common/quads.glsl) is 16 channels of one row of the
// patch, from any pixel on. A subgroup has neighbouring rows, and reads each once for all the taps above one another.
// Weights go from memory straight to registers. Under a dilation a tile's rows lie that far apart, and so do its patch's.
//
// A sum always runs over chunks of 16 channels, then taps across, then taps down, so no tiling changes a result.
#pragma builds matrix bfloat portable emulated
#define SUM float
#include "common/epilogue.glsl"
#include "common/quads.glsl"
#include "windows/window.glsl"

INPUT(w, 8)  // Fragments, by block of 16 columns, chunk, tap across and tap down.
PARAMETER(int, COLUMNS);
PARAMETER(int, SUBGROUPS_M);
PARAMETER(int, SUBGROUPS_N);
PARAMETER(int, PART_M);       // The rows of a subgroup, at most 8,
PARAMETER(int, PART_N);       // and its blocks of columns.
PARAMETER(int, RUN);          // The blocks over which a lane's columns are neighbours: 1 or 2.
PARAMETER(int, SLAB_CHUNKS);  // That shared memory holds.

const int TILE_H = SUBGROUPS_M * PART_M, TILE_W = 16, TILE_N = SUBGROUPS_N * PART_N * 16;
const int PATCH_H = (TILE_H - 1) * STRIDE_H + KERNEL_H;
const int PATCH_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1;
const int PART_ROWS = (PART_M - 1) * STRIDE_H + KERNEL_H;
const int SLAB_VECTORS = 2 * SLAB_CHUNKS;
const int LOADS = DIVIDE_UP(PATCH_H * PATCH_W * SLAB_VECTORS, THREADS);
DERIVED int CHUNKS = DIVIDE_UP(CHANNELS, 16);
DERIVED int STEPS = CHUNKS * KERNEL_W;

// An odd pitch spreads pixels over the banks. Under a stride, those that one fragment reads are kept together.
const int PIXEL_PITCH = SLAB_VECTORS + 1;
const int PHASE_W = DIVIDE_UP(PATCH_W, STRIDE_W);
const int ROW_PITCH = STRIDE_W * PHASE_W * PIXEL_PITCH;
shared uvec4 staged[PATCH_H * ROW_PITCH];

int staged_at(int row, int across) {
  int phase = peel(across, STRIDE_W);
  return row * ROW_PITCH + (phase * PHASE_W + across) * PIXEL_PITCH;
}

int image;
ivec2 corner;     // The tile's first output pixel, as (x, y).
int first_row;    // The subgroup's, within the tile.
int first_block;  // The subgroup's, among all columns.
uvec4 loaded[LOADS];
uvec4 weights[KERNEL_H * PART_N];
QuadLeft(HALF, 16) left[PART_ROWS];
QuadSums(float) sums[PART_M * PART_N];

// Where a thread's i-th load lies in the patch, as (across, row, vector). Spare threads repeat the last.
ivec3 place_of_load(int i) {
  const int ALL = PATCH_H * PATCH_W * SLAB_VECTORS;
  int index = (i + 1) * THREADS <= ALL ? i * THREADS + thread_index() : min(i * THREADS + thread_index(), ALL - 1);
  int vector = peel(index, SLAB_VECTORS), across = peel(index, PATCH_W);
  return ivec3(across, index, vector);
}

void fetch_slab(int first_chunk) {
  UNROLL for (int i = 0; i < LOADS; ++i) {
    ivec3 place = place_of_load(i);
    ivec2 pixel = window_corner(corner) + ivec2(place.x, place.y * DILATION_H);
    int channel = first_chunk * 16 + place.z * 8;
    loaded[i] = uvec4(0u);
    if (all(lessThan(uvec3(pixel, channel), uvec3(IN_W, IN_H, CHANNELS)))) {
      loaded[i] = x_quads.data[quotient(x_index(at(image, pixel.y, pixel.x, 0)), 8) + first_chunk * 2 + place.z];
    }
  }
}

void stage_slab(int first_chunk) {
  UNROLL for (int i = 0; i < LOADS; ++i) {
    ivec3 place = place_of_load(i);
    int channels_left = CHANNELS - first_chunk * 16 - place.z * 8;
    staged[staged_at(place.y, place.x) + place.z] = CHANNELS % 8 == 0 ? loaded[i] : keep_first_bits(loaded[i], 16 * channels_left);
  }
}

// The blocks are padded to whole tiles by repeating the last run.
void fetch_weights(int step, int down, int n) {
  const int BLOCKS = DIVIDE_UP(COLUMNS, 16);
  int block = BLOCKS * 16 % TILE_N == 0 ? first_block + n : min(first_block + n, BLOCKS - 1);
  weights[down * PART_N + n] = w_quads.data[((block * STEPS + step) * KERNEL_H + down) * 32 + lane_index()];
}

// All taps down, for one chunk and one tap across.
void multiply_step(int step, int first_chunk) {
  int chunk = step, across = peel(chunk, KERNEL_W);
  int first = staged_at(first_row * STRIDE_H, across * DILATION_W) + (chunk - first_chunk) * 2;
  UNROLL for (int row = 0; row < PART_ROWS; ++row) load_left(left[row], staged, first + row * ROW_PITCH, PIXEL_PITCH);
  UNROLL for (int i = 0; i < KERNEL_H * PART_N; ++i) {
    int down = i / PART_N, n = i % PART_N;
    QuadRight(HALF, 16) right;
    fill(right, weights[i]);
    UNROLL for (int m = 0; m < PART_M; ++m) sums[m * PART_N + n] = multiply_add(left[m * STRIDE_H + down], right, sums[m * PART_N + n]);
    fetch_weights(min(step + 1, STEPS - 1), down, n);
  }
}

// A lane finishes, in each row, four columns of each block for each of two pixels. This is its i-th four.
Coordinates result_at(int row, int i) {
  int in_run = peel(i, RUN), run = peel(i, PART_N / RUN);
  int column = first_block * 16 + ((run * 4 + (lane_index() & 3)) * RUN + in_run) * 4;
  return at(image, corner.y + (first_row + row) * DILATION_H, corner.x + i * 8 + (lane_index() >> 2), column);
}

bool has_pixel(Coordinates c) {
  return (OUT_H % (TILE_H * DILATION_H) == 0 || c[3] < OUT_H) && (OUT_W % TILE_W == 0 || c[4] < OUT_W);
}

int lanes_at(Coordinates c) { return COLUMNS % TILE_N == 0 ? 4 : clamp(COLUMNS - c[5], 0, 4); }

const bool EIGHTS = RUN == 2 ? COLUMNS % 8 == 0 : false;
Operands operands[2 * PART_N];

void fetch_operands(int row) {
  UNROLL for (int i = 0; i < 2 * PART_N; i += EIGHTS ? 2 : 1) {
    Coordinates c = result_at(row, i);
    if (!has_pixel(c)) c = at(image, 0, 0, c[5]);
    if (lanes_at(c) == 0) c[5] = 0;
    if (EIGHTS) load_operands8(c, operands[i], operands[i | 1]);
    else operands[i] = load_operands(c, COLUMNS % 4 == 0 ? 4 : lanes_at(c));
  }
}

void finish_row(int row) {
  uvec4 results[2 * PART_N];
  UNROLL for (int n = 0; n < PART_N; ++n) settle(sums[row * PART_N + n]);
  UNROLL for (int i = 0; i < 2 * PART_N; ++i) {
    results[i] = apply_epilogue(as_word(row_of(sums[row * PART_N + i % PART_N], i / PART_N)), operands[i]);
  }
  if (row + 1 < PART_M) fetch_operands(row + 1);
  UNROLL for (int i = 0; i < 2 * PART_N; i += EIGHTS ? 2 : 1) {
    Coordinates c = result_at(row, i);
    if (has_pixel(c) && lanes_at(c) > 0) {
      if (EIGHTS) y_store8(y_index(c), results[i], results[i | 1]);
      else y_store4(y_index(c), COLUMNS % 4 == 0 ? 4 : lanes_at(c), results[i]);
    }
  }
}

void find_tile() {
  image = group_index();
  int subgroup = subgroup_index();
  first_row = peel(subgroup, SUBGROUPS_M) * PART_M;
  first_block = (peel(image, DIVIDE_UP(COLUMNS, TILE_N)) * SUBGROUPS_N + subgroup) * PART_N;
  corner.x = peel(image, DIVIDE_UP(OUT_W, TILE_W)) * TILE_W;
  corner.y = peel(image, DILATION_H);
  corner.y += peel(image, DIVIDE_UP(OUT_H, TILE_H * DILATION_H)) * TILE_H * DILATION_H;
}

void main() {
  find_tile();
  UNROLL for (int i = 0; i < KERNEL_H * PART_N; ++i) fetch_weights(0, i / PART_N, i % PART_N);
  UNROLL for (int i = 0; i < PART_M * PART_N; ++i) sums[i] = no_sums(float);

  [[dont_unroll]] for (int chunk = 0; chunk < CHUNKS; chunk += SLAB_CHUNKS) {
    fetch_slab(chunk);
    if (CHUNKS > SLAB_CHUNKS) barrier();
    stage_slab(chunk);
    barrier();
    int end = min(chunk + SLAB_CHUNKS, CHUNKS) * KERNEL_W;
    [[dont_unroll]] for (int step = chunk * KERNEL_W; step < end; ++step) multiply_step(step, chunk);
  }

  // As a loop, this would outgrow what drivers unroll.
  fetch_operands(0);
#define FINISH(row) if (PART_M > row) finish_row(row);
  FINISH(0) FINISH(1) FINISH(2) FINISH(3) FINISH(4) FINISH(5) FINISH(6) FINISH(7)
}
