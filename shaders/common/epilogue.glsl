// The end of a kernel: applies the fused element-wise expression to a result, and stores it in y. Slots 1 to 6.
// The expression is a list of specialization constants, so the driver reduces this interpreter to straight code.
#ifndef COMMON_EPILOGUE_GLSL
#define COMMON_EPILOGUE_GLSL
#include "common/scalar.glsl"

OUTPUT(y, 1)
OPTIONAL_INPUT(operand1, 2)
OPTIONAL_INPUT(operand2, 3)
OPTIONAL_INPUT(operand3, 4)
OPTIONAL_INPUT(operand4, 5)
OPTIONAL_INPUT(operand5, 6)

const int MAX_STEPS = 40;
OPTION(int, STEP_COUNT, 0);
// A code holds the op in bits 0-6, whether it works on integers in bit 7, and the operand steps in the other bytes.
// A constant's value is in its `bits`.
#define STEP(i) OPTION(uint, code##i, 1u); OPTION(uint, bits##i, 1u);
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9)
STEP(10) STEP(11) STEP(12) STEP(13) STEP(14) STEP(15) STEP(16) STEP(17) STEP(18) STEP(19)
STEP(20) STEP(21) STEP(22) STEP(23) STEP(24) STEP(25) STEP(26) STEP(27) STEP(28) STEP(29)
STEP(30) STEP(31) STEP(32) STEP(33) STEP(34) STEP(35) STEP(36) STEP(37) STEP(38) STEP(39)
#define ALL_STEPS(p) uint[MAX_STEPS]( \
    p##0, p##1, p##2, p##3, p##4, p##5, p##6, p##7, p##8, p##9, \
    p##10, p##11, p##12, p##13, p##14, p##15, p##16, p##17, p##18, p##19, \
    p##20, p##21, p##22, p##23, p##24, p##25, p##26, p##27, p##28, p##29, \
    p##30, p##31, p##32, p##33, p##34, p##35, p##36, p##37, p##38, p##39)
OPTION(int, OPERAND_COUNT, 0);
// A kernel that runs two layers has an inner epilogue between them. Its steps and its operands come first.
OPTION(int, INNER_STEPS, 0);
OPTION(int, INNER_OPERANDS, 0);

// The expression's other inputs for up to four results. Loading them early hides their latency.
struct Operands { uvec4 words[5]; };

#define EACH_OPERAND(action) action(operand1, 0) action(operand2, 1) action(operand3, 2) action(operand4, 3) action(operand5, 4)

Operands load_operands(Coordinates c, int count, bool inner) {
  Operands operands;
#define FETCH4(t, i) if (OPERAND_COUNT > i) if (inner == (INNER_OPERANDS > i)) operands.words[i] = t##_fetch4(t##_index(c), count);
  EACH_OPERAND(FETCH4)
  return operands;
}

Operands load_operands(Coordinates c, int count) { return load_operands(c, count, false); }
Operands load_inner_operands(Coordinates c, int count) { return load_operands(c, count, true); }

// For eight results, from a multiple of eight.
void load_operands8(Coordinates c, out Operands first, out Operands second) {
#define FETCH8(t, i) if (OPERAND_COUNT > i) if (INNER_OPERANDS <= i) t##_fetch8(t##_index(c), first.words[i], second.words[i]);
  EACH_OPERAND(FETCH8)
}

void await_operands(Operands operands) {
#define AWAIT(t, i) if (OPERAND_COUNT > i) if (INNER_OPERANDS <= i) await(operands.words[i].x);
  EACH_OPERAND(AWAIT)
}

// Whether the step gives an 8-bit number, or thereabouts.
bool is_small(uint code) {
  uint op = code & 0x7Fu, a = (code >> 8) & 0xFFu;
#define IS_BYTES(t, i) if (op == OP_Input && a == i + 1 && t##_type == INT8) return true;
  EACH_OPERAND(IS_BYTES)
  return op == OP_Quantise;
}

uvec4 apply_steps(int first, int end, uvec4 result, Operands operands) {
#define UNPACK4(t, i) if (OPERAND_COUNT > i) operands.words[i] = t##_unpack4(operands.words[i]);
  EACH_OPERAND(UNPACK4)
  uint codes[MAX_STEPS] = ALL_STEPS(code), constants[MAX_STEPS] = ALL_STEPS(bits);
  uvec4 values[MAX_STEPS];
  uvec4 last = result;
  UNROLL for (int i = first; i < end; ++i) {
    uint op = codes[i] & 0x7Fu, a = (codes[i] >> 8) & 0xFFu, b = (codes[i] >> 16) & 0xFFu, c = codes[i] >> 24;
    if (op == OP_Input) last = a == 0u ? result : operands.words[max(a, 1u) - 1u];
    else if (op == OP_Constant) last = uvec4(constants[i]);
    else if (op == OP_ToFloat && is_small(codes[a])) last = small_to_float(values[a]);
    else last = apply_scalar_op(op, (codes[i] & 0x80u) != 0u, values[a], values[b], values[c]);
    values[i] = last;
  }
  return last;
}

uvec4 apply_inner_epilogue(uvec4 result, Operands operands) { return apply_steps(0, INNER_STEPS, result, operands); }

uvec4 apply_epilogue(uvec4 result, Operands operands) {
  uint codes[MAX_STEPS] = ALL_STEPS(code);
  uvec4 last = apply_steps(INNER_STEPS, STEP_COUNT, result, operands);
  // This cancels the op's last subtraction, which the low byte doesn't need.
  if (y_type == INT8) if (STEP_COUNT > INNER_STEPS) if ((codes[max(STEP_COUNT - 1, 0)] & 0x7Fu) == OP_Quantise) last += as_word(WHOLE);
  return last;
}

// Finishes `count` (at most four) results that start at `c`, whose last coordinate is a multiple of four.
void emit4(Coordinates c, int count, uvec4 results) {
  y_store4(y_index(c), count, apply_epilogue(results, load_operands(c, count)));
}

// Finishes one result. The host must have bound the epilogue with one lane.
void emit(Coordinates c, uint result) { emit4(c, 1, uvec4(result)); }

#endif
