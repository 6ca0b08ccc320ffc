// Every scalar op, on four lanes of words. Only the ops in USED_OPS reach the driver's optimiser.
#ifndef COMMON_SCALAR_GLSL
#define COMMON_SCALAR_GLSL
#include "common/functions.glsl"
#include "common/tensor.glsl"

#define SCALAR_OP(name, code, operands) const uint OP_##name = code;
#include "core/graph/scalar_ops.inc"

// One bit for each op's code.
OPTION(uint, USED_OPS0, 0xFFFFFFFFu);
OPTION(uint, USED_OPS1, 0xFFFFFFFFu);
#define WHEN(name) \
  if ((((OP_##name < 32u ? USED_OPS0 : USED_OPS1) >> (OP_##name & 31u)) & 1u) != 0u) if (op == OP_##name)

// Unlike min and max, these keep a NaN.
float smaller(float a, float b) { return is_nan(a) || is_nan(b) ? NOT_A_NUMBER : min(a, b); }
float larger(float a, float b) { return is_nan(a) || is_nan(b) ? NOT_A_NUMBER : max(a, b); }

float float_op(uint op, float a, float b) {
  float y = a;
  WHEN(Abs) y = abs(a);
  WHEN(Negate) y = -a;
  WHEN(Sign) y = a == 0.0 || is_nan(a) ? a : with_sign_of(a, 1.0);
  WHEN(Square) y = a * a;
  // As integers, only negative numbers lie at or below minus infinity.
  WHEN(Relu) y = floatBitsToInt(a) <= int(0xFF800000u) ? 0.0 : a;
  WHEN(Floor) y = floor(a);
  WHEN(Ceil) y = ceil(a);
  WHEN(Round) y = trunc(a) + (abs(a - trunc(a)) >= 0.5 ? with_sign_of(a, 1.0) : 0.0);
  WHEN(RoundEven) y = roundEven(a);
  WHEN(Sqrt) y = sqrt(a);
  WHEN(Rsqrt) y = inversesqrt(a);
  WHEN(Reciprocal) y = 1.0 / a;
  WHEN(Exp) y = exp(a);
  WHEN(Expm1) y = expm1(a);
  WHEN(Log) y = log(a);
  WHEN(Log1p) y = log1p(a);
  WHEN(Sin) y = turned_sine(a, 0);
  WHEN(Cos) y = turned_sine(a, 1);
  WHEN(Tan) y = turned_sine(a, 0) / turned_sine(a, 1);
  WHEN(Asin) y = atan2(a, other_side(a));
  WHEN(Acos) y = atan2(other_side(a), a);
  WHEN(Atan) y = atan2(a, 1.0);
  WHEN(Sinh) y = safe_sinh(a);
  WHEN(Cosh) y = safe_cosh(a);
  WHEN(Tanh) y = safe_tanh(a);
  WHEN(Asinh) y = safe_asinh(a);
  WHEN(Acosh) y = safe_acosh(a);
  WHEN(Atanh) y = safe_atanh(a);
  WHEN(Erf) y = erf(a);
  WHEN(Erfc) y = a < 0.0 ? 2.0 - erfc_of_positive(-a) : erfc_with_tail(a);
  WHEN(Erfinv) y = erfinv(a);
  WHEN(Sigmoid) y = sigmoid(a);
  WHEN(Softplus) y = max(a, 0.0) + log1p(exp(-abs(a)));
  WHEN(Silu) y = a * sigmoid(a);
  WHEN(HardSwish) y = a * clamp(fma(a, 1.0 / 6, 0.5), 0.0, 1.0);
  WHEN(Gelu) y = gelu(a);
  WHEN(GeluTanh) y = a * sigmoid(a * fma(0.0713548163 * a, a, 1.5957691216));
  WHEN(Add) y = a + b;
  WHEN(Subtract) y = a - b;
  WHEN(Multiply) y = a * b;
  WHEN(Divide) y = divide(a, b);
  WHEN(FloorDivide) y = floor(divide(a, b));
  WHEN(Remainder) y = fmod(a, b);
  WHEN(Modulo) {
    y = fmod(a, b);
    if (y != 0.0 && has_sign(y) != has_sign(b)) y += b;
  }
  WHEN(Power) y = power(a, b);
  WHEN(Minimum) y = smaller(a, b);
  WHEN(Maximum) y = larger(a, b);
  WHEN(Atan2) y = atan2(a, b);
  WHEN(LeakyRelu) y = a * (a > 0.0 ? 1.0 : b);
  return y;
}

// On magnitudes, since signed division is undefined for the smallest int over -1.
int truncated_quotient(int a, int b) {
  int size = int(uint(abs(a)) / max(uint(abs(b)), 1u));
  return b == 0 ? 0 : (a ^ b) < 0 ? -size : size;
}

int truncated_remainder(int a, int b) { return b == 0 ? 0 : a - truncated_quotient(a, b) * b; }
bool quotient_rounded_up(int a, int b) { return truncated_remainder(a, b) != 0 && (a ^ b) < 0; }

int integer_power(int base, int exponent) {
  int result = exponent < 0 && abs(base) != 1 ? 0 : 1;
  for (uint bits = uint(exponent); bits != 0u; bits >>= 1, base *= base) {
    if ((bits & 1u) != 0u) result *= base;
  }
  return result;
}

int integer_op(uint op, int a, int b) {
  int y = a;
  WHEN(Abs) y = abs(a);
  WHEN(Negate) y = -a;
  WHEN(Sign) y = sign(a);
  WHEN(Square) y = a * a;
  WHEN(Relu) y = max(a, 0);
  WHEN(Add) y = a + b;
  WHEN(Subtract) y = a - b;
  WHEN(Multiply) y = a * b;
  WHEN(Divide) y = truncated_quotient(a, b);
  WHEN(FloorDivide) y = truncated_quotient(a, b) - int(quotient_rounded_up(a, b));
  WHEN(Remainder) y = truncated_remainder(a, b);
  WHEN(Modulo) y = truncated_remainder(a, b) + (quotient_rounded_up(a, b) ? b : 0);
  WHEN(Power) y = integer_power(a, b);
  WHEN(Minimum) y = min(a, b);
  WHEN(Maximum) y = max(a, b);
  WHEN(BitAnd) y = a & b;
  WHEN(BitOr) y = a | b;
  WHEN(BitXor) y = a ^ b;
  WHEN(ShiftLeft) y = a << (b & 31);
  WHEN(ShiftRight) y = a >> (b & 31);
  return y;
}

int saturated_int(float a) { return is_nan(a) ? 0 : a >= 2147483648.0 ? 0x7FFFFFFF : int(max(a, -2147483648.0)); }

// Past this number floats are whole, and their low bits count. An addition thus converts, far faster than a cast does.
// Vulkan would also let it round towards zero, which is why `runner doctor` tests it.
const float WHOLE = 12582912.0;
spirv_instruction(set = "GLSL.std.450", id = 79) float min_of_numbers(float a, float b);
spirv_instruction(set = "GLSL.std.450", id = 80) float max_of_numbers(float a, float b);

uint quantise(float a, float low, float high) { return as_word(min_of_numbers(max_of_numbers(a, low), high) + WHOLE) - as_word(WHOLE); }

// For integers within 2^22.
uvec4 small_to_float(uvec4 a) {
  precise vec4 number = as_float(a + as_word(WHOLE)) - WHOLE;
  return as_word(number);
}

uint word_op(uint op, bool on_integers, uint a, uint b, uint c) {
  float x = as_float(a), z = as_float(b);
  uint y = on_integers ? uint(integer_op(op, int(a), int(b))) : as_word(float_op(op, x, z));
  WHEN(ToFloat) y = as_word(float(int(a)));
  WHEN(ToInt) y = uint(saturated_int(x));
  WHEN(Quantise) y = quantise(x, z, as_float(c));
  WHEN(Equal) y = uint(on_integers ? a == b : x == z && !is_nan(x));
  WHEN(NotEqual) y = uint(on_integers ? a != b : x != z || is_nan(x));
  WHEN(Less) y = uint(on_integers ? int(a) < int(b) : x < z);
  WHEN(LessEqual) y = uint(on_integers ? int(a) <= int(b) : x <= z);
  WHEN(Select) y = a != 0u ? b : c;
  return y;
}

uvec4 apply_scalar_op(uint op, bool on_integers, uvec4 a, uvec4 b, uvec4 c) {
  uvec4 y;
  UNROLL for (int lane = 0; lane < 4; ++lane) y[lane] = word_op(op, on_integers, a[lane], b[lane], c[lane]);
  return y;
}

#endif
