// For a kernel with three epilogues. The middle one's steps and operands lie between the inner one's and the last one's.
#ifndef BLOCKS_MIDDLE_EPILOGUE_GLSL
#define BLOCKS_MIDDLE_EPILOGUE_GLSL
#include "common/epilogue.glsl"

PARAMETER(int, MIDDLE_STEPS);
PARAMETER(int, MIDDLE_OPERANDS);

const int FIRST_LAST_STEP = INNER_STEPS + MIDDLE_STEPS, FIRST_LAST_OPERAND = INNER_OPERANDS + MIDDLE_OPERANDS;

Operands load_operands_between(int first, int end, Coordinates c, int count) {
  Operands operands;
#define FETCH_BETWEEN(t, i) if (first <= i && i < end) operands.words[i] = t##_fetch4(t##_index(c), count);
  EACH_OPERAND(FETCH_BETWEEN)
  return operands;
}

Operands load_middle_operands(Coordinates c, int count) { return load_operands_between(INNER_OPERANDS, FIRST_LAST_OPERAND, c, count); }
Operands load_last_operands(Coordinates c, int count) { return load_operands_between(FIRST_LAST_OPERAND, OPERAND_COUNT, c, count); }

uvec4 apply_middle_epilogue(uvec4 result, Operands operands) { return apply_steps(INNER_STEPS, FIRST_LAST_STEP, result, operands); }
uvec4 apply_last_epilogue(uvec4 result, Operands operands) { return apply_steps(FIRST_LAST_STEP, STEP_COUNT, result, operands); }

#endif
