// quads.glsl in plain arithmetic, so that a device with any subgroups can test the kernels that are built on it.
// Every 32 threads act as a subgroup, and all of a workgroup's must multiply together.
#ifndef COMMON_QUADS_EMULATED_GLSL
#define COMMON_QUADS_EMULATED_GLSL
#include "common/tensor.glsl"

#define QuadLeft(ELEMENT, DEPTH) uvec4
#define QuadRight(ELEMENT, DEPTH) uvec4
#define QuadSums(SUM) SUM[8]
#define no_sums(SUM) SUM[8](0, 0, 0, 0, 0, 0, 0, 0)

int subgroup_index() { return thread_index() / 32; }
int lane_index() { return thread_index() % 32; }

void fill(out uvec4 fragment, uvec4 words) { fragment = words; }
#define settle(sums)

#define LANE_WORDS(vectors, first) uvec2(vectors[first][lane_index() % 4], vectors[first + 1][lane_index() % 4])
#define load_left(fragment, vectors, first, pitch)                          \
  fragment = uvec4(LANE_WORDS(vectors, first + lane_index() / 4 * pitch), \
                   LANE_WORDS(vectors, first + (lane_index() / 4 + 8) * pitch))
#define load_right load_left
#define load_right_turned(fragment, vectors, first, pitch)                                                        \
  UNROLL for (int word = 0; word < 4; ++word) {                                                                   \
    int even = first + (word % 2 * 8 + lane_index() % 4 * 2) * pitch + word / 2, column = lane_index() / 4;       \
    uvec2 halves = uvec2(vectors[even][column / 2], vectors[even + pitch][column / 2]) >> (column % 2 * 16);      \
    fragment[word] = (halves.x & 0xFFFFu) | halves.y << 16;                                                       \
  }

shared uvec4 exchanged[2 * THREADS];

float exchange(float value, int distance) {
  barrier();
  exchanged[thread_index()].x = as_word(value);
  barrier();
  return as_float(exchanged[thread_index() ^ distance].x);
}

float word_product(uint a, uint b, float sum) { return sum + dot(unpackHalf2x16(a), unpackHalf2x16(b)); }
int word_product(uint a, uint b, int sum) {
  ivec4 products = ivec4(widen_bytes(a)) * ivec4(widen_bytes(b));
  return sum + products.x + products.y + products.z + products.w;
}

SUM[8] multiply_add(uvec4 left, uvec4 right, SUM sums[8]) {
  barrier();
  exchanged[2 * thread_index()] = left;
  exchanged[2 * thread_index() + 1] = right;
  barrier();
  [[dont_unroll]] for (int i = 0; i < 8 * 8; ++i) {
    int sum = i / 8, owner = i % 8 / 2, word = i % 2, column = lane_index() % 4 * 2 + sum % 2;
    uint a = exchanged[2 * (thread_index() / 4 * 4 + owner)][sum / 4 * 2 + word];
    uint b = exchanged[2 * (subgroup_index() * 32 + column * 4 + owner) + 1][sum % 4 / 2 * 2 + word];
    sums[sum] = word_product(a, b, sums[sum]);
  }
  return sums;
}

#endif
