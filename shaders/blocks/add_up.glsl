// Sums over a workgroup whose seat t holds a term of column `t % width`. Seats past the last whole row hold none.
#ifndef BLOCKS_ADD_UP_GLSL
#define BLOCKS_ADD_UP_GLSL
#include "common/kernel.glsl"

// The order of the sums follows from how many threads bring terms, so a generic workgroup may have some to spare.
#if GENERIC
SIZE(int, ADDERS);
#else
#define ADDERS THREADS
#endif

shared vec4 terms[THREADS];

int parts_of(int width) { return min(ADDERS / width, 8); }

// Every thread must call it. A barrier must come between `column_total` and the next call.
void add_up(vec4 term, int seat, int width) {
  int stride = parts_of(width) * width, end = ADDERS / width * width;
  terms[seat] = term;
  barrier();
  if (stride == end) return;
  if (seat < stride) {
    UNROLL for (int i = stride; i < end; i += stride) if (i + stride <= end || seat + i < end) term += terms[seat + i];
    terms[seat] = term;
  }
  barrier();
}

vec4 column_total(int column, int width) {
  vec4 total = vec4(0);
  UNROLL for (int part = 0; part < parts_of(width); ++part) total += terms[part * width + column];
  return total;
}

#endif
