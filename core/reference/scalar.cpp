#include "core/reference/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/base/error.h"

namespace runner {
namespace {

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// Newton's method. erf is concave on the way from 0 to the root, so it converges from one side.
double inverse_erf(double y) {
  if (std::abs(y) == 1) return y * std::numeric_limits<double>::infinity();
  if (!(std::abs(y) < 1)) return std::numeric_limits<double>::quiet_NaN();
  double x = 0;
  for (int i = 0; i < 32; ++i) x -= (std::erf(x) - y) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  return x;
}

double on_floats(ScalarOp op, double a, double b) {
  using enum ScalarOp;
  switch (op) {
    case Abs: return std::abs(a);
    case Negate: return -a;
    case Sign: return a > 0 ? 1 : (a < 0 ? -1 : a);
    case Square: return a * a;
    case Relu: return a < 0 ? 0 : a;
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Round: return std::round(a);
    case RoundEven: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Rsqrt: return 1 / std::sqrt(a);
    case Reciprocal: return 1 / a;
    case Exp: return std::exp(a);
    case Expm1: return std::expm1(a);
    case Log: return std::log(a);
    case Log1p: return std::log1p(a);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Tan: return std::tan(a);
    case Asin: return std::asin(a);
    case Acos: return std::acos(a);
    case Atan: return std::atan(a);
    case Sinh: return std::sinh(a);
    case Cosh: return std::cosh(a);
    case Tanh: return std::tanh(a);
    case Asinh: return std::asinh(a);
    case Acosh: return std::acosh(a);
    case Atanh: return std::atanh(a);
    case Erf: return std::erf(a);
    case Erfc: return std::erfc(a);
    case Erfinv: return inverse_erf(a);
    case Sigmoid: return sigmoid(a);
    case Softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case Silu: return a * sigmoid(a);
    case HardSwish: return a * std::clamp(a / 6 + 0.5, 0.0, 1.0);
    case Gelu: return a * 0.5 * std::erfc(-a / std::numbers::sqrt2);
    case GeluTanh: return a * sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (a + 0.044715 * a * a * a));
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case FloorDivide: return std::floor(static_cast<float>(a / b));
    case Remainder: return std::fmod(a, b);
    case Modulo: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Power: return std::pow(a, b);
    case Minimum: return a < b || std::isnan(a) ? a : b;
    case Maximum: return a > b || std::isnan(a) ? a : b;
    case Atan2: return std::atan2(a, b);
    case LeakyRelu: return a > 0 ? a : a * b;
    default: fail(Fault::Internal, "{} doesn't work on floats", to_string(op));
  }
}

Index integer_power(Index base, Index exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint32_t result = 1;
  auto factor = static_cast<std::uint32_t>(base);
  for (auto bits = static_cast<std::uint32_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return result;
}

/// In 64 bits, where nothing overflows. The caller wraps the result.
Index on_ints(ScalarOp op, Index a, Index b) {
  using enum ScalarOp;
  if (b == 0 && op >= Divide && op <= Modulo) return 0;
  const auto rounds_up = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (op) {
    case Abs: return std::abs(a);
    case Negate: return -a;
    case Sign: return std::clamp<Index>(a, -1, 1);
    case Square: return a * a;
    case Relu: return std::max<Index>(a, 0);
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case FloorDivide: return a / b - (rounds_up() ? 1 : 0);
    case Remainder: return a % b;
    case Modulo: return a % b + (rounds_up() ? b : 0);
    case Power: return integer_power(a, b);
    case Minimum: return std::min(a, b);
    case Maximum: return std::max(a, b);
    case BitAnd: return a & b;
    case BitOr: return a | b;
    case BitXor: return a ^ b;
    case ShiftLeft: return a << (b & 31);
    case ShiftRight: return a >> (b & 31);
    default: fail(Fault::Internal, "{} doesn't work on integers", to_string(op));
  }
}

}  // namespace

std::uint32_t to_word(double value, DType dtype) {
  if (!is_integer(dtype)) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (std::isnan(value)) return 0;
  if (dtype == DType::Int8) value = std::clamp(value, -128.0, 127.0);
  if (dtype == DType::UInt8) value = std::clamp(value, 0.0, 255.0);
  return static_cast<std::int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
}

std::uint32_t apply_scalar_op(ScalarOp op, bool on_integers, std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto number = [on_integers](std::uint32_t word) {
    return on_integers ? static_cast<double>(static_cast<std::int32_t>(word)) : std::bit_cast<float>(word);
  };
  const double x = number(a);
  const double y = number(b);
  switch (op) {
    case ScalarOp::Select: return a != 0 ? b : c;
    case ScalarOp::ToFloat: return to_word(x, DType::Float32);
    case ScalarOp::ToInt: return to_word(x, DType::Int32);
    case ScalarOp::Quantise: return to_word(std::nearbyint(std::fmin(std::fmax(x, y), number(c))), DType::Int32);
    case ScalarOp::Equal: return x == y ? 1 : 0;
    case ScalarOp::NotEqual: return x != y ? 1 : 0;
    case ScalarOp::Less: return x < y ? 1 : 0;
    case ScalarOp::LessEqual: return x <= y ? 1 : 0;
    default:
      if (on_integers) return static_cast<std::uint32_t>(on_ints(op, static_cast<Index>(x), static_cast<Index>(y)));
      return to_word(on_floats(op, x, y), DType::Float32);
  }
}

}  // namespace runner
