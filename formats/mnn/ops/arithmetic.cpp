#include "formats/mnn/ops/arithmetic.h"

#include <algorithm>

#include "core/builder/term.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

/// In the order of `mnn::UnaryKind`.
constexpr ScalarOp kUnaryOps[] = {
    ScalarOp::Abs,        ScalarOp::Negate,    ScalarOp::Floor,    ScalarOp::Ceil,  ScalarOp::Square,
    ScalarOp::Sqrt,       ScalarOp::Rsqrt,     ScalarOp::Exp,      ScalarOp::Log,   ScalarOp::Sin,
    ScalarOp::Cos,        ScalarOp::Tan,       ScalarOp::Asin,     ScalarOp::Acos,  ScalarOp::Atan,
    ScalarOp::Reciprocal, ScalarOp::Log1p,     ScalarOp::Softplus, ScalarOp::Acosh, ScalarOp::Sinh,
    ScalarOp::Asinh,      ScalarOp::Atanh,     ScalarOp::Sign,     ScalarOp::Round, ScalarOp::Cosh,
    ScalarOp::Erf,        ScalarOp::Erfc,      ScalarOp::Erfinv,   ScalarOp::Expm1, ScalarOp::Sigmoid,
    ScalarOp::Tanh,       ScalarOp::HardSwish, ScalarOp::GeluTanh, ScalarOp::Gelu,  ScalarOp::Silu};
static_assert(std::size(kUnaryOps) == static_cast<std::size_t>(mnn::UnaryKind::Silu) + 1);

/// As a C cast: integers wrap. Floats out of range have no defined result, and saturate.
ValueId convert(GraphBuilder& graph, ValueId x, DType dtype) {
  const bool wraps =
      is_integer(graph.dtype(x)) && graph.dtype(x) != dtype && (dtype == DType::Int8 || dtype == DType::UInt8);
  const int lowest = dtype == DType::Int8 ? -128 : 0;
  if (wraps) x = ((Term{graph, x} - lowest).apply(ScalarOp::BitAnd, 255) + lowest).value;
  return graph.cast(x, dtype);
}

bool compares(mnn::BinaryKind kind) {
  using Kind = mnn::BinaryKind;
  return kind == Kind::Greater || kind == Kind::GreaterEqual || kind == Kind::Less || kind == Kind::LessEqual ||
         kind == Kind::Equal || kind == Kind::NotEqual;
}

void binary(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Binary>();
  // Converters that state their version write this operation only for ONNX's Mean of two tensors.
  const mnn::Net& net = layer.file.net;
  const bool mean = parameters.kind() == mnn::BinaryKind::OldDivide && net.framework() == mnn::Framework::ONNX &&
                    layer.file.names_converter();
  ValueId y = apply_binary(graph, mean ? mnn::BinaryKind::Add : parameters.kind(), layer.input(0), layer.input(1));
  if (mean) y = graph.apply_scalar(ScalarOp::Divide, y, 2);
  if (parameters.activation() == 1) y = graph.apply(ScalarOp::Relu, {y});

  const DType dtype = graph.dtype(layer.input(0));
  const bool keeps_type = dtype == graph.dtype(layer.input(1)) || parameters.kind() == mnn::BinaryKind::Power;
  if (keeps_type && !compares(parameters.kind())) y = convert(graph, y, dtype);
  layer.emit(y, layer.layout(layer.rank(0) < layer.rank(1) ? 1 : 0));
}

std::string unsupported_binary(const mnn::Op& op) {
  const mnn::BinaryKind kind = or_defaults(op.parameters_as_Binary()).kind();
  return *mnn::EnumNameBinaryKind(kind) != '\0' ? "" : format("operation {}", static_cast<int>(kind));
}

void unary(Layer& layer) {
  layer.emit(apply_unary(layer.graph, layer.parameters<mnn::Unary>().kind(), layer.input(0)));
}

std::string unsupported_unary(const mnn::Op& op) {
  const mnn::UnaryKind kind = or_defaults(op.parameters_as_Unary()).kind();
  return *mnn::EnumNameUnaryKind(kind) != '\0' ? "" : format("operation {}", static_cast<int>(kind));
}

/// MNN compares no shapes here, and walks all inputs as flat arrays. Published models rely on that for single planes.
ValueId as_first_input(const Layer& layer, ValueId x) {
  GraphBuilder& graph = layer.graph;
  const Shape wanted = layer.shape(0), given = graph.shape(x);
  const auto is_plane = [](const Shape& shape) {
    return shape.size() == 4 && shape[0] * shape[1] == 1 && shape[2] > 1 && shape[3] > 1;
  };
  if (element_count(given) == element_count(wanted)) return graph.reshape(x, wanted);
  if (!is_plane(given) || !is_plane(wanted)) return x;
  layer.warn(
      format("its inputs differ in shape, {} and {}, so the model is probably faulty; as in MNN, they are paired in "
             "row-major order, and missing values are zero",
             to_string(wanted), to_string(given)));
  const Index count = element_count(wanted), shared = std::min(count, element_count(given));
  return graph.reshape(graph.pad(graph.slice(reshape(graph, x, {-1}), 0, 0, shared), {0}, {count - shared}), wanted);
}

void eltwise(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Eltwise>();
  constexpr ScalarOp kOps[] = {ScalarOp::Multiply, ScalarOp::Add, ScalarOp::Maximum, ScalarOp::Subtract};
  const auto kind = static_cast<std::size_t>(parameters.kind());
  require(kind < std::size(kOps), "its operation {} is unknown", static_cast<int>(parameters.kind()));

  std::vector<ValueId> terms = layer.all_inputs();
  for (ValueId& term : terms) term = as_first_input(layer, term);
  const auto& coefficients = each(parameters.coefficients());
  if (coefficients.size() >= 2 && coefficients[0] == 1 && coefficients[1] == 0) return layer.emit(terms[0]);
  if (kOps[kind] == ScalarOp::Add && coefficients.size() == terms.size()) {
    for (unsigned i = 0; i < terms.size(); ++i) {
      if (coefficients[i] != 1) terms[i] = graph.apply_scalar(ScalarOp::Multiply, terms[i], coefficients[i]);
    }
  }
  ValueId y = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) y = graph.apply(kOps[kind], {y, terms[i]});
  layer.emit(y);
}

void select(Layer& layer) {
  layer.emit(layer.graph.apply(ScalarOp::Select, {layer.input(0), layer.input(1), layer.input(2)}), layer.layout(1));
}

void cast(Layer& layer) {
  const mnn::ElementType type = layer.parameters<mnn::Cast>().to();
  layer.emit(type == mnn::ElementType::Bool ? layer.graph.apply_scalar(ScalarOp::NotEqual, layer.input(0), 0)
                                            : convert(layer.graph, layer.input(0), dtype_of(type)));
}

void cast_like(Layer& layer) {
  layer.emit(convert(layer.graph, layer.input(0), layer.graph.dtype(layer.input(1))));
}

void spatial_product(Layer& layer) {
  layer.emit(
      like_image_input(layer, layer.graph.apply(ScalarOp::Multiply, {image_input(layer, 0), image_input(layer, 1)})));
}

constexpr Operator kArithmeticOps[] = {
    {OpType::BinaryOp, binary, "All 29 operations, on floats and integers.", unsupported_binary},
    {OpType::UnaryOp, unary, "All 35 operations.", unsupported_unary},
    {OpType::Eltwise, eltwise, "Product, sum, maximum and difference. A sum may have coefficients."},
    {OpType::Select, select},
    {OpType::Cast, cast, "A cast to a 16-bit float changes nothing."},
    {OpType::CastLike, cast_like},
    {OpType::SpatialProduct, spatial_product},
};

}  // namespace

ValueId apply_unary(GraphBuilder& graph, mnn::UnaryKind kind, ValueId x) {
  const auto index = static_cast<std::size_t>(kind);
  require(index < std::size(kUnaryOps), "unary operation {} is unknown", static_cast<int>(kind));
  const ScalarOp op = kUnaryOps[index];
  const bool rounds = op == ScalarOp::Floor || op == ScalarOp::Ceil || op == ScalarOp::Round;
  return rounds && is_integer(graph.dtype(x)) ? x : graph.apply(op, {x});
}

ValueId apply_binary(GraphBuilder& graph, mnn::BinaryKind kind, ValueId left, ValueId right) {
  using Kind = mnn::BinaryKind;
  const Term a{graph, left}, b{graph, right};
  const bool integers = is_integer(graph.dtype(left)) && is_integer(graph.dtype(right));
  const auto apply = [&](ScalarOp op) { return a.apply(op, b).value; };
  const auto on_truths = [&](ScalarOp op) {
    return a.apply(ScalarOp::NotEqual, 0).apply(op, b.apply(ScalarOp::NotEqual, 0)).value;
  };
  switch (kind) {
    case Kind::Add: return apply(ScalarOp::Add);
    case Kind::Subtract: return apply(ScalarOp::Subtract);
    case Kind::Multiply: return apply(ScalarOp::Multiply);
    case Kind::OldDivide:
    case Kind::Divide: return apply(ScalarOp::Divide);
    case Kind::OldMaximum:
    case Kind::Maximum: return apply(ScalarOp::Maximum);
    case Kind::OldMinimum:
    case Kind::Minimum: return apply(ScalarOp::Minimum);
    case Kind::Power: return apply(ScalarOp::Power);
    case Kind::Greater: return b.apply(ScalarOp::Less, a).value;
    case Kind::GreaterEqual: return b.apply(ScalarOp::LessEqual, a).value;
    case Kind::Less: return apply(ScalarOp::Less);
    case Kind::LessEqual: return apply(ScalarOp::LessEqual);
    case Kind::Equal: return apply(ScalarOp::Equal);
    case Kind::NotEqual: return apply(ScalarOp::NotEqual);
    case Kind::FloorDivide: return apply(ScalarOp::FloorDivide);
    case Kind::SquaredDifference: return (a - b).apply(ScalarOp::Square).value;
    // On integers, each of these two has the sign that the other has on floats.
    case Kind::FloorMod: return apply(integers ? ScalarOp::Remainder : ScalarOp::Modulo);
    case Kind::Mod: return apply(integers ? ScalarOp::Modulo : ScalarOp::Remainder);
    case Kind::Atan2: return apply(ScalarOp::Atan2);
    case Kind::Or: return on_truths(ScalarOp::BitOr);
    case Kind::Xor: return on_truths(ScalarOp::BitXor);
    case Kind::BitAnd: return apply(ScalarOp::BitAnd);
    case Kind::BitOr: return apply(ScalarOp::BitOr);
    case Kind::BitXor: return apply(ScalarOp::BitXor);
    case Kind::ShiftLeft: return apply(ScalarOp::ShiftLeft);
    case Kind::ShiftRight: return apply(ScalarOp::ShiftRight);
    case Kind::MultiplySilu: return (a * b.apply(ScalarOp::Silu)).value;
  }
  fail(Fault::BadInput, "binary operation {} is unknown", static_cast<int>(kind));
}

Scatter::Kind scatter_kind(mnn::BinaryKind kind) {
  if (static_cast<int>(kind) < 0) return Scatter::Kind::Replace;
  switch (kind) {
    case mnn::BinaryKind::Add: return Scatter::Kind::Add;
    case mnn::BinaryKind::Multiply: return Scatter::Kind::Multiply;
    case mnn::BinaryKind::Maximum: return Scatter::Kind::Max;
    case mnn::BinaryKind::Minimum: return Scatter::Kind::Min;
    default: fail(Fault::Unsupported, "scattering with operation {} is not supported", static_cast<int>(kind));
  }
}

Family arithmetic_family() {
  return {"Element-wise arithmetic", kArithmeticOps};
}

}  // namespace runner::from_mnn
