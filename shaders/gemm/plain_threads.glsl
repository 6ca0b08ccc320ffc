// How the threads of plain.glsl divide a tile. An item is four neighbouring columns of one row. A thread sums
// THREAD_ROWS rows of ROW_ITEMS items each, over its share of the depth.
//
// Gives: the thread's `tile`, `part` and `sums`, the workgroup's `staging`, and `own_row` and `own_column`.
#ifndef GEMM_PLAIN_THREADS_GLSL
#define GEMM_PLAIN_THREADS_GLSL
#include "gemm/geometry.glsl"

PARAMETER(int, THREAD_ROWS);
PARAMETER(int, ROW_ITEMS);
PARAMETER(int, SPLIT_K);
PARAMETER(int, SHARED_VECTORS);

const int THREADS_M = TILE_M / THREAD_ROWS;
const int THREADS_N = TILE_N / 4 / ROW_ITEMS;
const int THREAD_COLUMNS = ROW_ITEMS * 4;

shared uvec4 staging[SHARED_VECTORS];  // The slabs, and afterwards the shares of split-K.

Tile tile;
ivec3 part;  // This thread's share of the rows, the columns and the depth.
uvec4 sums[THREAD_ROWS * ROW_ITEMS];

int own_row(int m) { return part.x + m * THREADS_M; }
int own_column(int n) { return (part.y + n / 4 * THREADS_N) * 4 + n % 4; }

#endif
