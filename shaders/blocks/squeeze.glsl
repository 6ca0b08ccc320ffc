// The first half of a squeeze-excite block. A mean and a product are both linear, so each workgroup can take its own
// pixels of its own 16 channels through both, and leave excite.comp to add up what they give.
// `squeezer` is (unit, channel), and `shares` is (image, workgroup, unit).
#ifndef BLOCKS_SQUEEZE_GLSL
#define BLOCKS_SQUEEZE_GLSL
#include "common/tensor.glsl"
#include "blocks/add_up.glsl"

OPTIONAL_INPUT(squeezer, 10)
OPTIONAL_OUTPUT(shares, 11)
OPTION(int, UNITS, 1);  // In the hidden layer. No more than THREADS.

uvec4 squeeze_weights[4];

// Call it early, so that these loads overlap others.
void fetch_squeeze_weights(int first_channel, int channels) {
  UNROLL for (int i = 0; i < 4; ++i) {
    squeeze_weights[i] = squeezer_fetch4(squeezer_index(at(min(thread_index(), UNITS - 1), min(first_channel + 4 * i, channels - 4))), 4);
  }
}

// Seat t brings a sum over some pixels of the channels from `t % 4 * 4` on: zero, for those that don't exist.
void squeeze(vec4 sum, int seat, int image, int workgroup) {
  add_up(sum, seat, 4);
  if (thread_index() >= UNITS) return;
  float share = 0;
  UNROLL for (int i = 0; i < 4; ++i) share += dot(column_total(i, 4), as_float(squeezer_unpack4(squeeze_weights[i])));
  shares_store(shares_index(at(image, workgroup, thread_index())), as_word(share));
}

#endif
