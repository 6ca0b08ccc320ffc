#version 450
#extension GL_GOOGLE_include_directive : require
// squeeze.glsl on a tensor in memory. x is (image, y, x, channel).
#include "blocks/squeeze.glsl"

INPUT(x, 7)
SIZE(int, PIXELS);
SIZE(int, WIDTH);
PARAMETER(int, CHANNELS);
SIZE(int, TURNS);  // Pixels a thread.

const int SLICES = DIVIDE_UP(CHANNELS, 16);
const int MOST_TURNS = AT_MOST(TURNS, 16);
DERIVED int CHUNK = THREADS / 4 * TURNS;

void main() {
  int image = group_index();
  int workgroup = peel(image, SLICES * DIVIDE_UP(PIXELS, CHUNK));
  int first_channel = remainder(workgroup, SLICES) * 16, channel = first_channel + thread_index() % 4 * 4;
  int first_pixel = quotient(workgroup, SLICES) * CHUNK + thread_index() / 4;
  fetch_squeeze_weights(first_channel, CHANNELS);
  uvec4 fetched[MOST_TURNS];
  UNROLL for (int turn = 0; turn < MOST_TURNS; ++turn) {
    int pixel = min(first_pixel + turn * (THREADS / 4), PIXELS - 1);
    fetched[turn] = x_fetch4(x_index(at(image, quotient(pixel, WIDTH), remainder(pixel, WIDTH), min(channel, CHANNELS - 4))), 4);
  }
  barrier();  // The compiler puts no load off past it.
  vec4 sum = vec4(0);
  UNROLL for (int turn = 0; turn < MOST_TURNS; ++turn) {
    if (turn < TURNS && channel < CHANNELS && first_pixel + turn * (THREADS / 4) < PIXELS) sum += as_float(x_unpack4(fetched[turn]));
  }
  squeeze(sum, thread_index(), image, workgroup);
}
