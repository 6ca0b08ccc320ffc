#include "formats/onnx/ops/arithmetic.h"

#include <algorithm>
#include <limits>

#include "formats/onnx/operators.h"
#include "formats/onnx/ops/wide_integers.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

void emit_fitted(Layer& layer, ValueId y, ElementType type) {
  layer.emit(fitted(layer.graph, y, type), type);
  // Constants are checked where they are used.
  layer.outputs.back().may_saturate = is_wide(type) && !layer.graph.is_constant(y);
}

void emit_arithmetic(Layer& layer, ScalarOp op) {
  GraphBuilder& graph = layer.graph;
  const ValueId a = layer.input(0), b = layer.input(1);
  if (!is_wide(layer.type(0))) return layer.emit(fitted(graph, graph.apply(op, {a, b}), layer.type(0)));
  // Slices' bounds are often computed from the largest int64. Hashes multiply by large numbers, and must be exact.
  if (op == ScalarOp::Modulo || op == ScalarOp::Remainder) {
    refuse_saturated_inputs(layer);
  } else if (op != ScalarOp::Add && op != ScalarOp::Subtract && !(graph.is_constant(a) && graph.is_constant(b))) {
    refuse_saturated_constants(layer);
  }
  emit_fitted(layer, saturating(graph, op, a, layer.indices(1).value), layer.type(0));
}

template <ScalarOp op>
void binary(Layer& layer) {
  emit_arithmetic(layer, op);
}

void add(Layer& layer) {
  for (const int side : {0, 1}) {
    if (layer.operand(side).rows < 0) continue;
    return layer.outputs.push_back(with_addend(layer, layer.operand(side), layer.input(1 - side)));
  }
  emit_arithmetic(layer, ScalarOp::Add);
}

void modulo(Layer& layer) {
  emit_arithmetic(layer, layer.flag("fmod") ? ScalarOp::Remainder : ScalarOp::Modulo);
}

void power(Layer& layer) {
  const Term base = layer.term(0), exponent = layer.term(1);
  if (!is_integer(held_as(layer.type(0))) || is_integer(held_as(layer.type(1))))
    return emit_arithmetic(layer, ScalarOp::Power);
  // Truncating a float's power could lose a whole unit.
  const Term whole = exponent.apply(ScalarOp::ToInt);
  layer.emit(
      exponent.apply(ScalarOp::Equal, whole)
          .select(base.apply(ScalarOp::Power, whole), base.apply(ScalarOp::Power, exponent).apply(ScalarOp::ToInt)));
}

template <ScalarOp op>
void unary(Layer& layer) {
  layer.emit(fitted(layer.graph, layer.term(0).apply(op).value, layer.type(0)));
}

void negate(Layer& layer) {
  if (!is_wide(layer.type(0))) return unary<ScalarOp::Negate>(layer);
  const Term x = layer.term(0);
  emit_fitted(layer, saturating(layer.graph, ScalarOp::Subtract, x.number(0).value, x.value), layer.type(0));
}

template <ScalarOp op>
Term combined_inputs(const Layer& layer) {
  ValueId y = layer.input(0);
  for (int index = 1; index < layer.input_count(); ++index) y = layer.graph.apply(op, {y, layer.input(index)});
  return {layer.graph, y};
}

template <ScalarOp op>
void variadic(Layer& layer) {
  layer.emit(combined_inputs<op>(layer));
}

void mean_of_inputs(Layer& layer) {
  layer.emit(combined_inputs<ScalarOp::Add>(layer) / layer.input_count());
}

template <ScalarOp op, int first = 0>
void compare(Layer& layer) {
  layer.emit(layer.term(first).apply(op, layer.term(1 - first)), ElementType::Bool);
}

void logical_not(Layer& layer) {
  layer.emit(layer.term(0).apply(ScalarOp::Equal, 0), ElementType::Bool);
}

template <ScalarOp op>
void bitwise(Layer& layer) {
  refuse_saturated_inputs(layer);
  layer.emit(layer.indices(0).apply(op, layer.indices(1)));
}

void bitwise_not(Layer& layer) {
  emit_fitted(layer, layer.indices(0).apply(ScalarOp::BitXor, -1).value, layer.type(0));
}

void bit_shift(Layer& layer) {
  refuse_saturated_inputs(layer);
  const bool left = layer.choice("direction", {"LEFT", "RIGHT"}) == 0;
  const int bits = bits_of(layer.type(0));
  const Term x = layer.indices(0), amount = layer.indices(1), limited = amount.apply(ScalarOp::Minimum, 31);
  const Term outside = amount.apply(ScalarOp::Less, 0) + amount.number(bits).apply(ScalarOp::LessEqual, amount);
  if (!left) return layer.emit(x.apply(ScalarOp::ShiftRight, outside.select(x.number(31), limited)));
  const ValueId factor = outside.select(amount.number(0), amount.number(1).apply(ScalarOp::ShiftLeft, limited)).value;
  const ValueId y = is_wide(layer.type(0)) ? saturating(layer.graph, ScalarOp::Multiply, x.value, factor)
                                           : layer.graph.apply(ScalarOp::Multiply, {x.value, factor});
  emit_fitted(layer, y, layer.type(0));
}

void is_nan(Layer& layer) {
  layer.emit(layer.term(0).apply(ScalarOp::NotEqual, layer.term(0)), ElementType::Bool);
}

void is_infinite(Layer& layer) {
  const auto equals = [&](std::string_view attribute, double sign) {
    return layer.floats(0).apply(ScalarOp::Equal, sign * std::numeric_limits<double>::infinity()) *
           (layer.flag(attribute, true) ? 1 : 0);
  };
  layer.emit(equals("detect_positive", 1) + equals("detect_negative", -1), ElementType::Bool);
}

void where(Layer& layer) {
  layer.emit(layer.term(0).select(layer.term(1), layer.term(2)), layer.type(1));
}

void emit_cast(Layer& layer, ElementType to) {
  GraphBuilder& graph = layer.graph;
  const Operand& x = layer.operand(0);
  const bool from_integers = is_integer(held_as(x.type)), to_integers = is_integer(held_as(to));
  if (x.type == to) return layer.outputs.push_back(x);
  if (from_integers && to != ElementType::Bool && !is_wide(to) && is_saturated_constant(layer, 0)) {
    if (x.stored == nullptr || to_integers)
      fail(Fault::Unsupported, "a cast of integers that need more than 32 bits is not supported");
    const auto exact = [&](Index i) { return integer_at(*x.stored, x.type, i); };
    return layer.emit(generate(graph, {DType::Float32, layer.shape(0)}, exact), to);
  }
  if (x.may_saturate && !to_integers) {
    // A saturated value becomes infinite, which a run reports.
    return layer.emit(layer.floats(0) / is_unsaturated(layer.term(0)), to);
  }
  if (!from_integers && bits_of(to) < 8) {
    // Out of range, the result is undefined. ONNX's reference gives 0.
    const Term real = layer.term(0), whole = real.apply(ScalarOp::ToInt);
    const Term bounded{graph, graph.clamp(real.value, range_of(to).first, range_of(to).second)};
    return layer.emit(real.apply(ScalarOp::Equal, bounded).select(whole, whole.number(0)), to);
  }
  const bool fits = from_integers && to_integers && range_of(x.type).first >= range_of(to).first &&
                    range_of(x.type).second <= range_of(to).second;
  fits ? layer.emit(layer.input(0), to) : emit_fitted(layer, layer.input(0), to);
  if (!from_integers && !to_integers) layer.outputs.back().rows = x.rows;
}

void cast(Layer& layer) {
  emit_cast(layer, type_of(layer.integer("to")));
}

void cast_like(Layer& layer) {
  emit_cast(layer, layer.type(1));
}

void bit_cast(Layer& layer) {
  const ElementType from = layer.type(0), to = type_of(layer.integer("to"));
  require(bits_of(from) == bits_of(to), "{} and {} differ in width", to_string(from), to_string(to));
  if (from == to) return layer.emit(layer.input(0));
  if (is_integer(held_as(from)) && is_integer(held_as(to))) return emit_fitted(layer, layer.input(0), to);
  if (bits_of(to) != 32) fail(Fault::Unsupported, "the bits of {}-bit floats are not supported", bits_of(to));
  const auto reinterpret = [dtype = held_as(to)](std::span<const Tensor> x) {
    const Tensor y({dtype, x[0].shape()});
    std::ranges::copy(x[0].words(), y.words().begin());
    return std::vector{y};
  };
  layer.emit(layer.compute({layer.input(0)}, reinterpret).front(), to);
}

constexpr Operator kArithmeticOps[] = {
    {"Add", add},
    {"Sub", binary<ScalarOp::Subtract>},
    {"Mul", binary<ScalarOp::Multiply>},
    {"Div", binary<ScalarOp::Divide>},
    {"Mod", modulo},
    {"Pow", power},
    {"Sum", variadic<ScalarOp::Add>},
    {"Mean", mean_of_inputs},
    {"Max", variadic<ScalarOp::Maximum>},
    {"Min", variadic<ScalarOp::Minimum>},
    {"Abs", unary<ScalarOp::Abs>},
    {"Neg", negate},
    {"Sign", unary<ScalarOp::Sign>},
    {"Floor", unary<ScalarOp::Floor>},
    {"Ceil", unary<ScalarOp::Ceil>},
    {"Round", unary<ScalarOp::RoundEven>},
    {"Sqrt", unary<ScalarOp::Sqrt>},
    {"Reciprocal", unary<ScalarOp::Reciprocal>},
    {"Exp", unary<ScalarOp::Exp>},
    {"Expm1", unary<ScalarOp::Expm1>},
    {"Log", unary<ScalarOp::Log>},
    {"Log1p", unary<ScalarOp::Log1p>},
    {"Erf", unary<ScalarOp::Erf>},
    {"Sin", unary<ScalarOp::Sin>},
    {"Cos", unary<ScalarOp::Cos>},
    {"Tan", unary<ScalarOp::Tan>},
    {"Asin", unary<ScalarOp::Asin>},
    {"Acos", unary<ScalarOp::Acos>},
    {"Atan", unary<ScalarOp::Atan>},
    {"Sinh", unary<ScalarOp::Sinh>},
    {"Cosh", unary<ScalarOp::Cosh>},
    {"Asinh", unary<ScalarOp::Asinh>},
    {"Acosh", unary<ScalarOp::Acosh>},
    {"Atanh", unary<ScalarOp::Atanh>},
    {"Equal", compare<ScalarOp::Equal>},
    {"Less", compare<ScalarOp::Less>},
    {"LessOrEqual", compare<ScalarOp::LessEqual>},
    {"Greater", compare<ScalarOp::Less, 1>},
    {"GreaterOrEqual", compare<ScalarOp::LessEqual, 1>},
    {"IsNaN", is_nan},
    {"IsInf", is_infinite},
    {"Where", where},
    {"And", bitwise<ScalarOp::BitAnd>},
    {"Or", bitwise<ScalarOp::BitOr>},
    {"Xor", bitwise<ScalarOp::BitXor>},
    {"Not", logical_not},
    {"BitwiseAnd", bitwise<ScalarOp::BitAnd>},
    {"BitwiseOr", bitwise<ScalarOp::BitOr>},
    {"BitwiseXor", bitwise<ScalarOp::BitXor>},
    {"BitwiseNot", bitwise_not},
    {"BitShift", bit_shift},
    {"Cast", cast, "Between floats, only a model's outputs are rounded."},
    {"CastLike", cast_like},
    {"BitCast", bit_cast, "Between integers, or to and from float32 as a host step."},
};

}  // namespace

ValueId fitted(GraphBuilder& graph, ValueId x, ElementType type) {
  if (type == ElementType::Bool) return graph.apply_scalar(ScalarOp::NotEqual, x, 0);
  if (is_wide(type) && is_unsigned(type)) {
    // What is negative wraps to a value past int32.
    const Term whole{graph, graph.cast(x, DType::Int32)};
    return whole.apply(ScalarOp::Less, 0).select(whole.number(INT32_MAX), whole).value;
  }
  if (!is_integer(held_as(type)) || bits_of(type) >= 32) return x;
  const auto [lowest, highest] = range_of(type);
  return ((Term{graph, graph.cast(x, DType::Int32)} - lowest).apply(ScalarOp::BitAnd, highest - lowest) + lowest).value;
}

Operand with_addend(const Layer& layer, const Operand& x, ValueId addend) {
  GraphBuilder& graph = layer.graph;
  const ValueId value = layer.tracer.value_of(x);
  const Shape shape = graph.shape(value), added = graph.shape(addend);
  const bool is_bias = x.rows >= 0 && graph.is_constant(addend) && !added.empty() && added.size() <= shape.size() &&
                       added.back() == shape.back() && element_count(added) == shape.back();
  if (!is_bias) return {graph.apply(ScalarOp::Add, {value, addend}), x.type};
  const ValueId rows = graph.apply(ScalarOp::Add, {x.rows, along_axis(graph, addend, 1, 4)});
  return {.value = graph.reshape(rows, shape), .type = x.type, .rows = rows};
}

Family arithmetic_family() {
  return {"Arithmetic, logic and casts", kArithmeticOps};
}

}  // namespace runner::from_onnx
