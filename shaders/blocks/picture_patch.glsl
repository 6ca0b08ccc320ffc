// For a network's first convolution, which has a window and at most four channels. The part of the picture under a
// rectangle of its results waits in shared memory, where a pixel is four halves. Its depth runs over taps, four a tap.
//
// Needs: x, which is (image, y, x, channel).
// Gives: `fetch_patch`, `share_patch` and `patch_vector`. Vectors are (x, y).
#ifndef BLOCKS_PICTURE_PATCH_GLSL
#define BLOCKS_PICTURE_PATCH_GLSL

OPTION(int, PICTURE_CHANNELS, 0);  // 0 if x is no such picture.
OPTION(int, PATCH_ROOM, 1);        // In pixels.
OPTION(int, FIRST_KERNEL0, 1);
OPTION(int, FIRST_KERNEL1, 1);
OPTION(int, FIRST_STRIDE0, 1);
OPTION(int, FIRST_STRIDE1, 1);
OPTIONAL_SIZE(int, FIRST_PAD0);
OPTIONAL_SIZE(int, FIRST_PAD1);
OPTIONAL_SIZE(int, PICTURE_SIDE0);
OPTIONAL_SIZE(int, PICTURE_SIDE1);

const bool READS_PICTURE = PICTURE_CHANNELS > 0;
const int PATCH_TURNS = DIVIDE_UP(PATCH_ROOM, THREADS);

shared uvec2 patch_pixels[PATCH_ROOM];

ivec2 patch_corner, patch_size;
uvec4 fetched_pixels[PATCH_TURNS];

ivec2 fetched_position(int turn) {
  int pixel = turn * THREADS + thread_index();
  return patch_corner + ivec2(remainder(pixel, patch_size.x), min(quotient(pixel, patch_size.x), patch_size.y - 1));
}

// For the `size` results from `corner` on. Behind a branch, loads would not overlap, so the padding is read too.
void fetch_patch(int image, ivec2 corner, ivec2 size) {
  patch_size = (size - 1) * ivec2(FIRST_STRIDE1, FIRST_STRIDE0) + ivec2(FIRST_KERNEL1, FIRST_KERNEL0);
  patch_corner = corner * ivec2(FIRST_STRIDE1, FIRST_STRIDE0) - ivec2(FIRST_PAD1, FIRST_PAD0);
  UNROLL for (int turn = 0; turn < PATCH_TURNS; ++turn) {
    ivec2 position = clamp(fetched_position(turn), ivec2(0), ivec2(PICTURE_SIDE1 - 1, PICTURE_SIDE0 - 1));
    fetched_pixels[turn] = x_fetch4(x_index(at(image, position.y, position.x, 0)), PICTURE_CHANNELS);
  }
}

void share_patch() {
  UNROLL for (int turn = 0; turn < PATCH_TURNS; ++turn) {
    bool is_inside = all(lessThan(uvec2(fetched_position(turn)), uvec2(PICTURE_SIDE1, PICTURE_SIDE0)));
    uvec4 words = x_unpack4(fetched_pixels[turn]);
    UNROLL for (int i = 0; i < 4; ++i) words[i] = is_inside && i < PICTURE_CHANNELS ? words[i] : 0u;
    if (HALF_TYPE == FP16 && x_type != FP16) guard_half(words);
    int pixel = turn * THREADS + thread_index();
    if ((turn + 1) * THREADS <= PATCH_ROOM || pixel < PATCH_ROOM) patch_pixels[pixel] = narrow(words, HALF_TYPE);
  }
  barrier();
}

// A lane's eight elements of a slice of 32, for the result at `place` in the rectangle.
uvec4 patch_vector(ivec2 place, int slice, int quad_lane) {
  const int FIRST_TAPS = FIRST_KERNEL0 * FIRST_KERNEL1;
  uvec2 pixels[2];
  UNROLL for (int i = 0; i < 2; ++i) {
    int tap = slice * 8 + quad_lane * 2 + i, clamped = min(tap, FIRST_TAPS - 1);
    int offset = quotient(clamped, FIRST_KERNEL1) * patch_size.x + remainder(clamped, FIRST_KERNEL1);
    pixels[i] = patch_pixels[place.y * FIRST_STRIDE0 * patch_size.x + place.x * FIRST_STRIDE1 + offset];
    if ((slice + 1) * 8 > FIRST_TAPS && tap >= FIRST_TAPS) pixels[i] = uvec2(0u);
  }
  return uvec4(pixels[0], pixels[1]);
}

#endif
