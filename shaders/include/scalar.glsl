// Every scalar op, on four lanes of words.
#define SCALAR_OP(name, code, operands) const uint OP_##name = code;
#include "runtime/graph/scalar_ops.inc"

uvec4 apply_scalar_op(uint op, bool on_integers, uvec4 a, uvec4 b, uvec4 c) {
  switch (op) {
    case OP_Add: return as_word(as_float(a) + as_float(b));
    case OP_Relu: return as_word(max(as_float(a), 0.0));
  }
  return a;
}
