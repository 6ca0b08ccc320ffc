// Ways to fold many words into one, and to order them.
#ifndef COMMON_COMBINE_GLSL
#define COMMON_COMBINE_GLSL
#include "common/scalar.glsl"

const int SUM = 0, PRODUCT = 1, LARGEST = 2, SMALLEST = 3;

uint combine(int how, bool integers, uint a, uint b) {
  if (integers) return how == SUM ? a + b : how == PRODUCT ? a * b : (int(a) > int(b)) == (how == LARGEST) ? a : b;
  float x = as_float(a), y = as_float(b);
  return as_word(how == SUM ? x + y : how == PRODUCT ? x * y : how == LARGEST ? larger(x, y) : smaller(x, y));
}

uvec4 combine(int how, bool integers, uvec4 a, uvec4 b) {
  UNROLL for (int lane = 0; lane < 4; ++lane) a[lane] = combine(how, integers, a[lane], b[lane]);
  return a;
}

// The word that changes nothing.
uvec4 neutral(int how, bool integers) {
  if (integers) return uvec4(how == SUM ? 0u : how == PRODUCT ? 1u : how == LARGEST ? 0x80000000u : 0x7FFFFFFFu);
  return uvec4(as_word(how == SUM ? 0.0 : how == PRODUCT ? 1.0 : how == LARGEST ? -INFINITY : INFINITY));
}

// An integer that is larger for a more extreme value. A NaN beats every number.
int merit(uint word, int type, bool largest) {
  int key = int(word);
  if (type < INT32) {
    if (is_nan(as_float(word))) return 0x7FFFFFFF;
    if (key < 0) key = -(key & 0x7FFFFFFF);
  }
  return largest ? key : ~key;
}

#endif
