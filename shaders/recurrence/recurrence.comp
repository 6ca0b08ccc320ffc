#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_shuffle : require
// Runs a recurrent layer over a whole sequence, with its weights in registers. A team of threads holds a unit's
// weights, and a workgroup those of a slice of the units. The epilogue's expression is the cell.
//
// Each step needs the whole state, so workgroups write their slices to y, and watch y for the others. A word is its own
// signal: it is ABSENT until it is there. Vulkan doesn't promise that workgroups run at the same time, so none depends
// on another. One that has waited too long computes the late slice itself, by the same code and so to the same bits.
#include "common/epilogue.glsl"

INPUT(w, 7)
INPUT(first0, 8)
OPTIONAL_INPUT(first1, 9)
layout(binding = 1) coherent buffer Published { uint data[]; } published;  // y

SIZE(int, STEPS);
SIZE(int, BATCH);
PARAMETER(int, UNITS);
PARAMETER(int, GATES);
PARAMETER(int, STATES);
PARAMETER(int, STATE_STEP0);
OPTION(int, STATE_STEP1, 0);
PARAMETER(int, OPERAND_BLOCKS);  // Four bits an operand.
PARAMETER(int, TEAM);
PARAMETER(int, RUNS);  // Vectors of each gate's weights that a thread holds.
PARAMETER(int, ROWS);  // Sequences in a workgroup: a power of two, up to TEAM.
PARAMETER(int, SUBGROUP);

const int SLICE_UNITS = THREADS / TEAM, SLICES = DIVIDE_UP(UNITS, SLICE_UNITS);
const int SPAN = RUNS * TEAM * 4;  // The units, padded.
const int WORDS = ROWS * STATES * SPAN, TURNS = DIVIDE_UP(WORDS, THREADS);
const uint ABSENT = 0xFFFFFFFFu;
// In looks at memory. Once a slice has been late, its workgroup may not be running at all.
const int LONG_WAIT = 1024, SHORT_WAIT = 8;

shared float state[2 * WORDS];  // By the step's parity, row, part and unit.
shared int lateness[2];         // By the round's parity: the greatest `round * SLICES + slice` that was late.

int seat() { return int(gl_SubgroupID) * SUBGROUP + int(gl_SubgroupInvocationID); }
int member() { return remainder(seat(), TEAM); }
int own_row() { return remainder(seat(), ROWS); }
int unit_in(int slice) { return slice * SLICE_UNITS + quotient(seat(), TEAM); }
// Spare rows repeat the last one.
int sequence_of(int row) { return min(quotient(group_index(), SLICES) * ROWS + row, BATCH - 1); }
int state_index(int step, int row, int part) { return (step & 1) * WORDS + (row * STATES + part) * SPAN; }
int published_index(int step, int row, int part, int unit) { return y_index(at(step, sequence_of(row), part * UNITS + unit)); }

// The row, part and unit of a word that this thread brings into `state`. Padding has a unit past the last.
ivec3 word_at(int turn) {
  int index = turn * THREADS + seat(), unit = peel(index, SPAN), part = peel(index, STATES);
  return index < ROWS ? ivec3(index, part, unit) : ivec3(0, 0, SPAN);
}

void load_first_states() {
  UNROLL for (int turn = 0; turn < TURNS; ++turn) {
    ivec3 word = word_at(turn);
    Coordinates c = at(sequence_of(word.x), word.z);
    float value = 0.0;
    if (word.z < UNITS && word.y == 0) value = first0_float(first0_index(c));
    if (STATES > 1) if (word.z < UNITS && word.y == 1) value = first1_float(first1_index(c));
    if (word.z < SPAN) state[state_index(0, word.x, word.y) + word.z] = state[state_index(1, word.x, word.y) + word.z] = value;
  }
  if (seat() < 2) lateness[seat()] = -1;
  barrier();
}

vec4 weights[GATES * RUNS];

void hold_weights(int slice) {
  UNROLL for (int i = 0; i < GATES * RUNS; ++i) {
    int line = i / RUNS * UNITS + min(unit_in(slice), UNITS - 1), k = (i % RUNS * TEAM + member()) * 4;
    vec4 loaded = w_float4(w_index(at(line, k < UNITS ? k : 0)), clamp(UNITS - k, 1, 4));
    weights[i] = mix(vec4(0), loaded, lessThan(ivec4(0, 1, 2, 3), ivec4(UNITS - k)));
  }
}

// Each operand's word from each block that the cell reads.
Operands fetch_operands(int step, int slice) {
  Operands operands;
  UNROLL for (int block = 0; block < 4; ++block) {
    Coordinates c = at(step, sequence_of(own_row()), block * UNITS + min(unit_in(slice), UNITS - 1));
#define FETCH_BLOCK(t, i) if (OPERAND_COUNT > i) if (((OPERAND_BLOCKS >> (4 * i + block)) & 1) != 0) operands.words[i][block] = t##_load(t##_index(c));
    EACH_OPERAND(FETCH_BLOCK)
  }
  return operands;
}

// A unit's sums, one for each gate. Each member gets those of its own row.
vec4 multiply(int step) {
  vec4 own = vec4(0);
  UNROLL for (int row = 0; row < ROWS; ++row) {
    vec4 sums = vec4(0);
    UNROLL for (int k = 0; k < 4 * RUNS; ++k) {
      float value = state[state_index(step, row, 0) + (k / 4 * TEAM + member()) * 4 + k % 4];
      UNROLL for (int gate = 0; gate < GATES; ++gate) sums[gate] = fma(weights[gate * RUNS + k / 4][k % 4], value, sums[gate]);
    }
    UNROLL for (int distance = 1; distance < TEAM; distance *= 2) {
      UNROLL for (int gate = 0; gate < GATES; ++gate) sums[gate] += subgroupShuffleXor(sums[gate], distance);
    }
    if (row == own_row()) own = sums;
  }
  return own;
}

vec2 next_states(vec4 sums, vec2 previous, Operands operands) {
  uint codes[MAX_STEPS] = ALL_STEPS(code), constants[MAX_STEPS] = ALL_STEPS(bits);
  float values[MAX_STEPS];
  UNROLL for (int i = 0; i < STEP_COUNT; ++i) {
    uint op = codes[i] & 0x7Fu;
    int a = int(codes[i] >> 8) & 0xFF, b = int(codes[i] >> 16) & 0xFF;
    if (op == OP_Constant) values[i] = as_float(constants[i]);
    else if (op != OP_Input) values[i] = float_op(op, values[a], values[b]);
    else if (a == 0) values[i] = sums[b & 3];
    else if (a <= STATES) values[i] = previous[(a - 1) & 1];
    else values[i] = as_float(operands.words[clamp(a - STATES - 1, 0, 4)][b & 3]);
  }
  return vec2(values[STATE_STEP0], values[STATE_STEP1]);
}

void advance(int step, int slice, Operands operands) {
  int unit = unit_in(slice), row = own_row();
  vec2 previous = vec2(0);
  UNROLL for (int part = 0; part < STATES; ++part) previous[part] = state[state_index(step, row, part) + min(unit, UNITS - 1)];
  vec2 next = next_states(multiply(step), previous, operands);
  if (unit >= UNITS || member() >= ROWS) return;
  UNROLL for (int part = 0; part < STATES; ++part) {
    uint word = min(as_word(next[part]), ABSENT - 1u);  // One NaN becomes another.
    state[state_index(step + 1, row, part) + unit] = as_float(word);
    atomicStore(published.data[published_index(step, row, part, unit)], word, gl_ScopeDevice, 0, gl_SemanticsRelaxed);
  }
}

// Brings in the words that other workgroups owe. `arrived` has a bit for each turn, and `computed` is the slice that
// this workgroup has just made. Returns a slice that is still missing, or a negative number.
int gather(int step, int computed, int round, int patience, inout uint arrived) {
  uint words[TURNS];
  UNROLL for (int turn = 0; turn < TURNS; ++turn) {
    int unit = word_at(turn).z;
    if (unit >= UNITS || quotient(unit, SLICE_UNITS) == computed) arrived |= 1u << turn;
  }
  for (int look = 0; look < patience && bitCount(arrived) < TURNS; ++look) {
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
      ivec3 word = word_at(turn);
      int index = published_index(step, word.x, word.y, min(word.z, UNITS - 1));
      words[turn] = atomicLoad(published.data[index], gl_ScopeDevice, 0, gl_SemanticsRelaxed);
    }
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
      if (words[turn] == ABSENT || (arrived >> turn & 1u) != 0u) continue;
      ivec3 word = word_at(turn);
      state[state_index(step + 1, word.x, word.y) + word.z] = as_float(words[turn]);
      arrived |= 1u << turn;
    }
  }
  if (bitCount(arrived) < TURNS) {
    atomicMax(lateness[round & 1], round * SLICES + quotient(word_at(findLSB(~arrived)).z, SLICE_UNITS));
  }
  barrier();
  return lateness[round & 1] - round * SLICES;
}

void main() {
  int own = remainder(group_index(), SLICES), slice = own, held = -1, patience = LONG_WAIT;
  uint arrived = 0u;
  load_first_states();
  Operands operands = fetch_operands(0, own);
  for (int step = 0, round = 0; step < STEPS; ++round) {
    if (slice != held) hold_weights(held = slice);
    Operands upcoming = fetch_operands(min(step + 1, STEPS - 1), own);
    advance(step, slice, operands);
    int late = -1;
    if (SLICES > 1) late = gather(step, slice, round, patience, arrived);
    else barrier();
    if (late >= 0) {
      slice = late;
      patience = SHORT_WAIT;
      operands = fetch_operands(step, late);
    } else {
      if (slice == own) patience = LONG_WAIT;
      slice = own;
      operands = upcoming;
      arrived = 0u;
      ++step;
    }
  }
}
