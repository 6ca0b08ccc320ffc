// Cooperative matrices whose elements we place ourselves. Vulkan leaves a fragment's layout to the driver, so lanes touch
// fragments directly only where quad_probe.comp has shown this one to hold:
//
// A subgroup is 8 quads of 4 lanes. Quad q holds lines q and q + 8 (rows on the left, columns on the right). A line is
// two runs of four words, and lane l of the quad holds word l of each. In the sums, it has rows q and q + 8, at columns
// 2l, 2l + 1, 2l + 8 and 2l + 9.
//
// Needs: SUM, the type of the sums.
// Gives: the types QuadLeft, QuadRight and QuadSums; `fill` and the `load_` macros; `multiply_add`; `exchange`;
// and `settle`, after which sums can be read by position, and no longer added to.
#ifndef COMMON_QUADS_GLSL
#define COMMON_QUADS_GLSL
#if defined(BUILD_PORTABLE)
#include "common/quads_portable.glsl"
#elif defined(BUILD_EMULATED)
#include "common/quads_emulated.glsl"
#else
#include "common/quads_native.glsl"
#endif

// A lane's words of the first or the second of two fragments, from 16 bytes of its upper line and of its lower.
uvec4 half_of(uvec4 upper, uvec4 lower, int second) { return second == 0 ? uvec4(upper.xy, lower.xy) : uvec4(upper.zw, lower.zw); }

// Its four sums in the upper or the lower row.
#define row_of(sums, lower) vec4(sums[4 * (lower)], sums[4 * (lower) + 1], sums[4 * (lower) + 2], sums[4 * (lower) + 3])

#endif
