#version 450
#extension GL_GOOGLE_include_directive : require
// A product of a few rows with 4- or 8-bit weights, which would take longer to turn into floats than to read.
// So x becomes integers instead: 16 bits, scaled for each run of the depth, and multiplied a byte at a time.
// A workgroup converts x once, while all of its weights are on their way. Its threads form teams, each of which has
// columns of its own, and whose members take a run each.
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "gemm/few_rows.glsl"

PARAMETER(int, TEAM);  // Whole subgroups.
PARAMETER(int, RUN);   // The weights in 16 bytes.

const int LANES = THREADS / SUBGROUPS, TEAM_SUBGROUPS = TEAM / LANES;
const int TEAM_COLUMNS = TILE_N / (THREADS / TEAM), QUADS = TEAM_COLUMNS / 4;
// Neighbouring lanes convert a run together, a piece of eight each.
const int PIECES = RUN / 8, ROUNDS = DIVIDE_UP(TEAM * PIECES, THREADS);
const int PITCH = TEAM + 2;  // It keeps a run's pieces in different banks.
const float LARGEST_INTEGER = 32767;

// Each value is `(256 * high + low) * unit`. A piece has two words of low bytes, and then two of high ones. A word holds
// the four that one word of weights is multiplied with.
shared uvec4 pieces[TILE_M * PIECES * PITCH];
shared vec2 units_and_totals[TILE_M * TEAM];
shared vec4 partial_sums[SUBGROUPS * TILE_M * QUADS];

struct Piece {
  uvec4 x[2], factors[2];  // As they were fetched. The factors are the norm's or the gate's.
};

Piece fetch_piece(Row row, int k) {
  Piece piece;
  int index, from = within_depth(k) ? k : 0;
  find_input(row, split_depth(from), index);
  x_fetch8(index, piece.x[0], piece.x[1]);
  if (NORMALISES) factors_fetch8(factor_index(from), piece.factors[0], piece.factors[1]);
  if (GATED) gate_fetch8(row.first_gate + from * gate_stride5, piece.factors[0], piece.factors[1]);
  return piece;
}

// Returns the sum of its squares, if there is a norm.
float convert_piece(Piece piece, int row, int place) {
  precise vec4 x[2];
  float squares = 0;
  UNROLL for (int i = 0; i < 2; ++i) {
    x[i] = as_float(x_unpack4(piece.x[i]));
    if (NORMALISES) x[i] = normalise(x[i], as_float(factors_unpack4(piece.factors[i])), squares);
    if (GATED) x[i] *= as_float(gate_unpack4(piece.factors[i]));
  }
  vec4 sizes = max(max(abs(x[0]), abs(x[1])), 1e-30);
  float size = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
  precise vec4 totals = x[0] + x[1];
  precise float total = (totals.x + totals.y) + (totals.z + totals.w);  // It also carries infinities and NaNs.
  UNROLL for (int lane = 1; lane < PIECES; lane *= 2) {
    size = max(size, subgroupShuffleXor(size, lane));
    total += subgroupShuffleXor(total, lane);
  }
  float unit = size / LARGEST_INTEGER;
  vec4 per_unit = vec4(1.0 / unit);
  uvec4 first = as_word(fma(W_BITS == 8 ? x[0] : vec4(x[0].xz, x[1].xz), per_unit, vec4(WHOLE)));
  uvec4 second = as_word(fma(W_BITS == 8 ? x[1] : vec4(x[0].yw, x[1].yw), per_unit, vec4(WHOLE)));
  int part = peel(place, PIECES);
  if (place >= TEAM) return 0;
  pieces[(row * PIECES + part) * PITCH + place] =
      uvec4(narrow_bytes(first), narrow_bytes(second), narrow_bytes(first >> 8), narrow_bytes(second >> 8));
  if (part == 0) units_and_totals[row * TEAM + place] = vec2(unit, total);
  return squares;
}

float multiply(uvec4 run[PIECES], vec2 unit_and_total, uvec4 numbers, vec2 scale, float sum) {
  int lows = 0, highs = 0;
  UNROLL for (int i = 0; i < 2 * PIECES; ++i) {
    uint four = W_BITS == 8 ? numbers[i & 3] : (numbers[i / 2] >> (i % 2 * 4)) & 0x0F0F0F0Fu;
    lows += int(dotPacked4x8EXT(run[i / 2][i % 2], four));
    highs += dotPacked4x8EXT(int(run[i / 2][2 + i % 2]), four);
  }
  float fractions = fma(float(highs * 256 + lows), unit_and_total.x / float(1 << (W_BITS - 1)), -unit_and_total.y);
  return fma(fractions, scale.x, fma(unit_and_total.y, scale.y, sum));
}

void main() {
  Tile tile = this_tile();
  int thread = int(gl_SubgroupID) * LANES + int(gl_SubgroupInvocationID);
  int team = quotient(thread, TEAM), member = remainder(thread, TEAM);
  // At the end, each of the first threads finishes four results.
  int own_row = min(quotient(thread, TILE_N / 4), TILE_M - 1), own_quad = remainder(thread, TILE_N / 4);
  Operands operands = load_operands(tile, own_row, own_quad * 4);
  vec4 sums[TILE_M * QUADS];
  float squares[TILE_M];
  UNROLL for (int i = 0; i < TILE_M * QUADS; ++i) sums[i] = vec4(0);
  UNROLL for (int m = 0; m < TILE_M; ++m) squares[m] = 0;

  [[dont_unroll]] for (int step = 0; step < STEPS; ++step) {
    // Loads arrive in order, so those that are needed first go first.
    Piece fetched[TILE_M * ROUNDS];
    UNROLL for (int i = 0; i < TILE_M * ROUNDS; ++i) {
      int place = min(i % ROUNDS * THREADS + thread, TEAM * PIECES - 1);
      fetched[i] = fetch_piece(find_row(tile, i / ROUNDS), step * TILE_K + place * 8);
    }
    int k = step * TILE_K + member * RUN;
    uvec4 numbers[TEAM_COLUMNS];
    uvec2 scales[TEAM_COLUMNS];
    UNROLL for (int n = 0; n < TEAM_COLUMNS; ++n) {
      int column = find_column(tile, team * TEAM_COLUMNS + n);
      numbers[n] = w_quads.data[quotient(column, RUN) + quotient(within_depth(k) ? k : 0, RUN)];
      scales[n] = load_scale(column, k);
    }

    barrier();  // It also keeps the loads above from being put off.
    UNROLL for (int i = 0; i < TILE_M * ROUNDS; ++i) {
      int place = i % ROUNDS * THREADS + thread;
      float more = convert_piece(fetched[i], i / ROUNDS, place);
      squares[i / ROUNDS] += within_depth(step * TILE_K + place * 8) ? more : 0;
    }
    barrier();

    UNROLL for (int m = 0; m < TILE_M; ++m) {
      uvec4 run[PIECES];
      UNROLL for (int i = 0; i < PIECES; ++i) run[i] = pieces[(m * PIECES + i) * PITCH + member];
      vec2 unit_and_total = units_and_totals[m * TEAM + member];
      UNROLL for (int n = 0; n < TEAM_COLUMNS; ++n) {
        int quad = m * QUADS + n / 4;
        sums[quad][n % 4] = multiply(run, unit_and_total, numbers[n], scale_of(scales[n].xyxy), sums[quad][n % 4]);
      }
    }
  }

  UNROLL for (int i = 0; i < TILE_M * QUADS; ++i) {
    vec4 sum = subgroupAdd(sums[i]);
    if (subgroupElect()) partial_sums[i * SUBGROUPS + int(gl_SubgroupID)] = sum;
  }
  UNROLL for (int m = 0; m < TILE_M; ++m) share_squares(m, squares[m]);
  barrier();
  if (thread >= TILE_M * TILE_N / 4) return;
  int first = (own_row * QUADS + remainder(own_quad, QUADS)) * SUBGROUPS + quotient(own_quad, QUADS) * TEAM_SUBGROUPS;
  vec4 total = vec4(0);
  UNROLL for (int i = 0; i < TEAM_SUBGROUPS; ++i) total += partial_sums[first + i];
  finish(tile, own_row, own_quad * 4, total, operands);
}
