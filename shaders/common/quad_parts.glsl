// A lane's parts of fragments: see quads.glsl.

// Its words of the first or the second of two fragments, from 16 bytes of its upper line and of its lower.
uvec4 half_of(uvec4 upper, uvec4 lower, int second) { return second == 0 ? uvec4(upper.xy, lower.xy) : uvec4(upper.zw, lower.zw); }

// Its four sums in the upper or the lower row.
#define row_of(sums, lower) vec4(sums[4 * (lower)], sums[4 * (lower) + 1], sums[4 * (lower) + 2], sums[4 * (lower) + 3])
