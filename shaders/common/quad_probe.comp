#version 450
#extension GL_GOOGLE_include_directive : require
// Tests what quads.glsl assumes, by multiplying scrambled numbers both ways. Each of the 32 lanes writes a word to y:
// bit 0 is set if its 16-bit floats' sums were right, and bit 1 if its int8 sums were.
#pragma builds matrix bfloat
#include "common/quads.glsl"
#include "common/tensor.glsl"

layout(binding = 1) writeonly buffer Verdicts { uint data[]; } y_words;
shared uvec4 staged[32];

// Small whole numbers, so that every sum is exact. Lines from 16 on are the right operand's.
ivec4 numbers(int line, int word) {
  return ivec4((uvec4(0x9E3779B1u, 0x85EBCA6Bu, 0xC2B2AE35u, 0x27D4EB2Fu) * uint((line * 8 + word + 7) * (line + word + 3))) >> 28) - 8;
}
uint half_word(int line, int word) { return narrow(as_word(vec4(numbers(line, word))), HALF_TYPE).x; }
uint byte_word(int line, int word) { return uint(pack32(i8vec4(numbers(line, word)))); }
#define LINES(word_of, line) uvec4(word_of(line, word), word_of(line, word + 1), word_of(line + 8, word), word_of(line + 8, word + 1))

// Twice the product: once with a left operand that lanes fill, and once with one that the driver loads.
#define PRODUCT(sums, ELEMENT, DEPTH, word_of)                                                            \
  {                                                                                                       \
    QuadLeft(ELEMENT, DEPTH) filled, loaded;                                                              \
    QuadRight(ELEMENT, DEPTH) right;                                                                      \
    uvec4 words = LINES(word_of, quad);                                                                   \
    fill(filled, words);                                                                                  \
    fill(right, LINES(word_of, 16 + quad));                                                               \
    barrier();                                                                                            \
    UNROLL for (int i = 0; i < 4; ++i) staged[(i / 2 * 8 + quad) * 2 + i % 2][lane % 4] = words[i];       \
    barrier();                                                                                            \
    load_left(loaded, staged, 0, 2);                                                                      \
    sums = coopMatMulAdd(filled, right, coopMatMulAdd(loaded, right, sums));                              \
  }

void main() {
  int lane = int(gl_SubgroupInvocationID), quad = lane / 4, word = lane % 4 * 2;
  QuadSums(float) halves = QuadSums(float)(0.0);
  QuadSums(int) bytes = QuadSums(int)(0);
  PRODUCT(halves, HALF, 16, half_word)
  PRODUCT(bytes, int8_t, 32, byte_word)
  uint verdict = 3u;
  UNROLL for (int i = 0; i < 8; ++i) {
    ivec4 sums = ivec4(0);
    [[dont_unroll]] for (int k = 0; k < 8; ++k) sums += 2 * numbers(quad + i / 4 * 8, k) * numbers(16 + word + i % 2 + i % 4 / 2 * 8, k);
    if (halves[i] != float(sums.x + sums.y)) verdict &= ~1u;
    if (bytes[i] != sums.x + sums.y + sums.z + sums.w) verdict &= ~2u;
  }
  y_words.data[lane] = verdict;
}
