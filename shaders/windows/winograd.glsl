// Winograd's F(BLOCK x BLOCK, 3 x 3): a block of outputs from a patch of inputs, with one product for each of the
// patch's points. The points are 0, 1, -1 and infinity, and for blocks of four also 2 and -2.
// A thread transforms four channels of one patch, down its columns and then along its rows.
#ifndef WINDOWS_WINOGRAD_GLSL
#define WINDOWS_WINOGRAD_GLSL
#include "windows/window.glsl"

PARAMETER(int, BLOCK);  // 2 or 4.
SIZE(uint, WORK_ITEMS);

const int PATCH = BLOCK + 2;

struct Patch {
  int index, image, channel, count;
  ivec2 corner;  // Of its outputs.
};

Patch this_patch() {
  Patch found;
  found.index = int(global_index());
  found.channel = peel(found.index, DIVIDE_UP(CHANNELS, 4)) * 4;
  found.count = CHANNELS % 4 == 0 ? 4 : min(4, CHANNELS - found.channel);
  found.image = found.index;
  found.corner.x = peel(found.image, DIVIDE_UP(OUT_W, BLOCK)) * BLOCK;
  found.corner.y = peel(found.image, DIVIDE_UP(OUT_H, BLOCK)) * BLOCK;
  return found;
}

vec4 points[36];  // Rows of six.
#define POINT(i) points[first + (i) * stride]

#endif
