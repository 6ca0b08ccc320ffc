// A workgroup's tile of the output, and its span: the pixels that the tile's windows cover. Both count their pixels row
// by row. Vectors are (x, y).
#ifndef BLOCKS_SPAN_GLSL
#define BLOCKS_SPAN_GLSL
#include "windows/window.glsl"

PARAMETER(int, TILE_H);
PARAMETER(int, TILE_W);

const int TILE = TILE_H * TILE_W;
const int SPAN_W = (TILE_W - 1) * STRIDE_W + KERNEL_W, SPAN = ((TILE_H - 1) * STRIDE_H + KERNEL_H) * SPAN_W;

int image;
ivec2 corner;

void start_tile(int index) {
  corner.x = peel(index, DIVIDE_UP(OUT_W, TILE_W)) * TILE_W;
  corner.y = peel(index, DIVIDE_UP(OUT_H, TILE_H)) * TILE_H;
  image = index;
}

// Whether the input has this pixel of the span. Otherwise it is padding, or past the span.
bool find_span_pixel(int pixel, out ivec2 position) {
  position = window_corner(corner) + ivec2(remainder(pixel, SPAN_W), quotient(pixel, SPAN_W));
  return pixel < SPAN && all(lessThan(uvec2(position), uvec2(IN_W, IN_H)));
}

// Whether the output has this pixel of the tile. If not, `position` is that of one that it has.
bool find_tile_pixel(int pixel, out ivec2 position) {
  ivec2 wanted = corner + ivec2(remainder(pixel, TILE_W), quotient(pixel, TILE_W));
  position = min(wanted, ivec2(OUT_W, OUT_H) - 1);
  return pixel < TILE && position == wanted;
}

// The span's pixel where the window of one of the tile's starts. Those past the tile repeat its last.
int window_start(int pixel) {
  pixel = min(pixel, TILE - 1);
  return quotient(pixel, TILE_W) * STRIDE_H * SPAN_W + remainder(pixel, TILE_W) * STRIDE_W;
}

// How many of the span's pixels lie between there and a tap.
int tap_distance(int tap) { return quotient(tap, KERNEL_W) * SPAN_W + remainder(tap, KERNEL_W); }

#endif
