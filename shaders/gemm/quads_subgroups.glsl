// How the subgroups of quads_loop.glsl divide a tile. A block is 16 of its rows or columns, which are both called lines.
//
// Gives: the thread's `tile`, `part`, place in its subgroup and `sums`, and the workgroup's `staging`.
#ifndef GEMM_QUADS_SUBGROUPS_GLSL
#define GEMM_QUADS_SUBGROUPS_GLSL
#include "gemm/geometry.glsl"
#include "common/quads.glsl"

PARAMETER(int, SUBGROUPS_M);
PARAMETER(int, SUBGROUPS_N);
PARAMETER(int, SPLIT_K);
PARAMETER(int, SHARED_VECTORS);
OPTION(bool, NORMALISES, false);  // See quads_moments.glsl.

const int SUBGROUPS = THREADS / 32;
const int BLOCKS_M = TILE_M / 16, BLOCKS_N = TILE_N / 16;
const int PART_M = BLOCKS_M / SUBGROUPS_M, PART_N = BLOCKS_N / SUBGROUPS_N;  // The blocks that a subgroup multiplies.

// Staged blocks, or the shares of split-K. Then the moments of rows.
shared uvec4 staging[SHARED_VECTORS + (NORMALISES ? SPLIT_K * TILE_M / 2 : 0)];

Tile tile;
ivec3 part;  // This subgroup's share of the rows, the columns and the depth.
int lane, quad, quad_lane;
QuadSums(SUM) sums[PART_M * PART_N];

#endif
