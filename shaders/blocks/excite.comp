#version 450
#extension GL_GOOGLE_include_directive : require
// excite.glsl into memory. Each workgroup stores a few gates. y is (image, channel).
#include "blocks/excite.glsl"

void main() {
  int image = group_index();
  int first_gate = peel(image, DIVIDE_UP(GATES, 4 * QUADS)) * 4 * QUADS;
  fetch_excitation(image, first_gate);
  barrier();  // The compiler puts no load off past it.
  uvec4 gates = excite();
  if (thread_index() < QUADS && first_gate + thread_index() * 4 < GATES) y_store4(y_index(at(image, own_gates)), 4, gates);
}
