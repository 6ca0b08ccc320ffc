// The fragments of quads.glsl, on a device whose cooperative matrices have that layout.
#ifndef COMMON_QUADS_NATIVE_GLSL
#define COMMON_QUADS_NATIVE_GLSL
#include "common/quads_matrix.glsl"

// A lane's words are its two of line q, then its two of line q + 8.
#define QUAD_FILL(Fragment, PUT) \
  void fill(out Fragment fragment, uvec4 words) { PUT(0) PUT(1) PUT(2) PUT(3) }

#ifdef BUILD_BFLOAT
#define HALVES_OF(word) bf16vec2 parts = uintBitsToBFloat16EXT(unpack16(word))
#else
#define HALVES_OF(word) f16vec2 parts = unpackFloat2x16(word)
#endif
#define PUT_HALVES(i) { HALVES_OF(words[i]); fragment[2 * i] = parts.x; fragment[2 * i + 1] = parts.y; }
// Of the ways to write it, this costs NVIDIA's compiler least, but still six instructions a word.
#define PUT_BYTES(i) {                                                      \
    i8vec4 parts = i8vec4((uvec4(words[i]) >> uvec4(0, 8, 16, 24)) & 255u); \
    fragment[4 * i] = parts.x; fragment[4 * i + 1] = parts.y;               \
    fragment[4 * i + 2] = parts.z; fragment[4 * i + 3] = parts.w;           \
  }

QUAD_FILL(QuadLeft(HALF, 16), PUT_HALVES)
QUAD_FILL(QuadRight(HALF, 16), PUT_HALVES)
QUAD_FILL(QuadLeft(int8_t, 32), PUT_BYTES)
QUAD_FILL(QuadRight(int8_t, 32), PUT_BYTES)

#define settle(sums)

#endif
