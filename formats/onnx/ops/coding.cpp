#include "formats/onnx/ops/coding.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/builder/validate.h"
#include "formats/common/integer.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {

/// Codes of up to 8 bits, whose scales and zeros are constants. They are stored, or else have only one scale.
struct Coding {
  Operand codes;
  Tensor scales, zeros;  ///< Floats of one shape. The zeros are those of the signed codes.
  // Where the scales vary: along an axis of this extent, with so many elements after it.
  Index extent = 1, inner = 1, block = 0;

  bool is_uniform() const { return scales.size() == 1; }
  Index group_of(Index element) const {
    if (is_uniform()) return 0;
    const Index position = element / inner % extent;
    if (block == 0) return position;
    return (element / inner / extent * divide_up(extent, block) + position / block) * inner + element % inner;
  }
  Digest digest() const {
    return Hasher().add(digest_of(scales.bytes()), digest_of(zeros.bytes()), extent, inner, block).finish();
  }
};

namespace {

// The roles of a stored tensor's codes.
constexpr Index kInOrder = 1, kByColumns = 2;

/// A scale or a zero, checked and shaped to broadcast over a tensor.
ValueId spread_over(GraphBuilder& graph, ValueId values, const Shape& shape, const Quantisation& how) {
  const int rank = static_cast<int>(shape.size());
  if (element_count(graph.shape(values)) == 1) return graph.reshape(values, Shape(rank, 1));
  const int axis = resolve_axis(how.axis, rank);
  Shape expected = how.block > 0 ? shape : Shape(rank, 1);
  expected[axis] = how.block > 0 ? divide_up(shape[axis], how.block) : shape[axis];
  return graph.reshape(values, expected);
}

/// As `spread_over`, with each block's value repeated.
ValueId for_each_element(const Layer& layer, const Operand& values, const Shape& shape, const Quantisation& how) {
  GraphBuilder& graph = layer.graph;
  const ValueId spread = spread_over(graph, layer.tracer.value_of(values), shape, how);
  if (how.block <= 0 || element_count(graph.shape(spread)) == 1) return spread;
  const int axis = resolve_axis(how.axis, graph.rank(spread));
  return remap_axis(graph, spread, axis, shape[axis], [&](Index i) { return i / how.block; });
}

/// The number, if the operand is one constant. One that is left out is 0.
std::optional<double> single_number(const Layer& layer, const Operand& operand) {
  if (!operand.is_present()) return 0;
  const ValueId value = layer.tracer.value_of(operand);
  const bool known = layer.graph.is_constant(value) && element_count(layer.graph.shape(value)) == 1;
  return known ? std::optional(layer.graph.constant_value(value).number(0)) : std::nullopt;
}

std::shared_ptr<const Coding> coding_of(const Layer& layer, const Operand& codes, const Shape& shape,
                                        const Quantisation& how) {
  GraphBuilder& graph = layer.graph;
  if (bits_of(codes.type) > 8 || element_count(shape) == 0) return nullptr;
  const ValueId scales = spread_over(graph, graph.cast(layer.tracer.value_of(how.scale), DType::Float32), shape, how);
  const ValueId zeros =
      how.zero.is_present() ? spread_over(graph, layer.tracer.value_of(how.zero), shape, how) : graph.scalar(0);
  if (!graph.is_constant(scales) || !graph.is_constant(zeros)) return nullptr;
  Coding coding{.codes = codes, .scales = graph.constant_value(scales)};
  const Tensor stated = graph.constant_value(zeros);
  if (stated.size() > coding.scales.size() || (!coding.is_uniform() && codes.stored == nullptr)) return nullptr;

  graph.spend(coding.scales.size() / 4);
  coding.zeros = Tensor(coding.scales.type());
  for (Index i = 0; i < coding.zeros.size(); ++i)
    coding.zeros.floats()[i] = static_cast<float>(stated.number(i % stated.size()) - sign_offset(codes.type));
  if (!coding.is_uniform()) {
    const int rank = static_cast<int>(shape.size()), axis = resolve_axis(how.axis, rank);
    coding.extent = shape[axis];
    coding.inner = extent_between(shape, axis + 1, rank);
    coding.block = std::max<Index>(how.block, 0);
  }
  return std::make_shared<const Coding>(std::move(coding));
}

/// Stored codes as floats, which are computed only if something reads them.
ValueId derived_floats(const Layer& layer, const Coding& coding) {
  const ConstantPtr codes = layer.graph.graph().constant(signed_codes(layer, {coding.codes}));
  const auto read = [coding, &source = *codes](Index first, std::span<float> values) {
    source.read(first, values);
    for (float& value : values) {
      const Index group = coding.group_of(first++);
      value = (value - coding.zeros.floats()[group]) * coding.scales.floats()[group];
    }
  };
  const TensorType type{DType::Float32, coding.codes.stored->shape};
  return layer.graph.constant(
      std::make_shared<const Constant>(type, DerivedFloats{{codes}, coding.digest(), false, read}));
}

/// The scales and offsets of stored weights with their outputs first, in runs of `group_size`.
std::optional<QuantisedValues> scales_by_row(const Weights& weights) {
  const Coding* coding = weights.operand.coding.get();
  if (coding == nullptr || coding->codes.stored == nullptr || coding->codes.stored->shape.size() < 2)
    return std::nullopt;
  const Shape& shape = coding->codes.stored->shape;
  const Index outputs = shape[weights.by_columns ? 1 : 0], depth = element_count(shape) / outputs;
  const auto varies_along = [&](Index extent, Index inner) {
    return coding->extent == extent && coding->inner == inner;
  };
  QuantisedValues values{.bits = bits_of(coding->codes.type), .group_size = depth};
  if (coding->block > 0) {
    if (!varies_along(depth, weights.by_columns ? outputs : 1) || depth % coding->block != 0) return std::nullopt;
    values.group_size = coding->block;
  } else if (!coding->is_uniform() && !varies_along(outputs, weights.by_columns ? 1 : depth)) {
    return std::nullopt;
  }
  for (Index first = 0; first < outputs * depth; first += values.group_size) {
    const Index group = coding->group_of(weights.by_columns ? first % depth * outputs + first / depth : first);
    values.scales.push_back(coding->scales.floats()[group]);
    values.offsets.push_back(-coding->zeros.floats()[group] * values.scales.back());
  }
  if (std::ranges::count(values.offsets, 0.0F) == std::ssize(values.offsets)) values.offsets.clear();
  return values;
}

std::vector<std::int8_t> read_codes(const Operand& operand, bool by_columns) {
  const StoredTensor& stored = *operand.stored;
  const int bits = bits_of(operand.type), offset = sign_offset(operand.type);
  std::vector<std::int8_t> codes = stored.bytes.copy_as<std::int8_t>();
  if (bits < 8) {
    codes.resize(element_count(stored.shape));
    for (Index i = 0; i < std::ssize(codes); ++i)
      codes[i] = static_cast<std::int8_t>(integer_at(stored, operand.type, i));
  }
  for (std::int8_t& code : codes) code = static_cast<std::int8_t>(code - offset);
  if (!by_columns) return codes;

  // In strips, so that both sides stay in the cache.
  constexpr Index kStrip = 64;
  const Index rows = stored.shape[0], columns = stored.shape[1];
  std::vector<std::int8_t> swapped(codes.size());
  for (Index strip = 0; strip < rows && columns > 0; strip += kStrip) {
    for (Index column = 0; column < columns; ++column) {
      for (Index row = strip; row < std::min(strip + kStrip, rows); ++row)
        swapped[column * rows + row] = codes[row * columns + column];
    }
  }
  return swapped;
}

Shape outputs_first(const Shape& shape, bool by_columns) {
  return by_columns ? Shape{shape[1], shape[0]} : shape;
}

}  // namespace

int sign_offset(ElementType type) {
  return is_unsigned(type) && bits_of(type) <= 8 ? 1 << (bits_of(type) - 1) : 0;
}

ValueId signed_codes(const Layer& layer, const Weights& codes) {
  GraphBuilder& graph = layer.graph;
  const Operand& operand = codes.operand;
  require(bits_of(operand.type) <= 8, "it takes 8-bit integers, not {}", to_string(operand.type));
  if (operand.codes >= 0) return operand.codes;
  if (operand.stored == nullptr) {
    const ValueId value = layer.tracer.value_of(operand);
    return graph.cast(
        is_unsigned(operand.type)
            ? graph.apply_scalar(ScalarOp::Subtract, graph.cast(value, DType::Int32), sign_offset(operand.type))
            : value,
        DType::Int8);
  }
  return layer.tracer.weights(operand.stored, codes.by_columns ? kByColumns : kInOrder, 0, [&] {
    const TensorType type{DType::Int8, outputs_first(operand.stored->shape, codes.by_columns)};
    return std::make_shared<Constant>(type, QuantisedValues{.codes = read_codes(operand, codes.by_columns)});
  });
}

Operand quantised(const Layer& layer, ValueId x, const Quantisation& how, ElementType type) {
  GraphBuilder& graph = layer.graph;
  require(is_integer(held_as(type)) && bits_of(type) <= 16, "it can't quantise to {}", to_string(type));
  const Shape shape = graph.shape(x);
  const int offset = sign_offset(type);
  const auto low = static_cast<double>(range_of(type).first - offset),
             high = static_cast<double>(range_of(type).second - offset);
  const std::optional<double> scale = single_number(layer, how.scale), zero = single_number(layer, how.zero);

  // One node, so that nothing is rounded to 16 bits on the way. The zero is added last, as it would move ties.
  ExpressionWriter writer(graph.graph());
  const auto input = [&](const Operand& values) {
    return writer.input(for_each_element(layer, values, shape, how)).to_float();
  };
  const Real real = writer.input(x).to_float(),
             steps = scale ? real.apply(ScalarOp::Divide, *scale) : real / input(how.scale);
  if (zero) {
    const double shift = std::clamp(*zero - offset, low, high);
    steps.quantised(low - shift, high - shift).apply(ScalarOp::Add, shift);
  } else {
    (steps.apply(ScalarOp::RoundEven) + (input(how.zero) - offset)).quantised(low, high);
  }
  const bool narrow = bits_of(type) <= 8;
  const ValueId codes = graph.add(writer.op(), writer.inputs(), {narrow ? DType::Int8 : DType::Int32, shape});
  const ValueId value =
      offset == 0 ? codes : graph.apply_scalar(ScalarOp::Add, graph.cast(codes, DType::Int32), offset);
  return {.value = graph.cast(value, held_as(type)), .type = type, .codes = narrow ? codes : -1};
}

Operand dequantised(const Layer& layer, const Operand& codes, const Quantisation& how) {
  GraphBuilder& graph = layer.graph;
  const Shape shape = codes.stored != nullptr ? codes.stored->shape : graph.shape(layer.tracer.value_of(codes));
  Operand result{.type = is_integer(held_as(how.scale.type)) ? ElementType::Float32 : how.scale.type,
                 .coding = coding_of(layer, codes, shape, how)};
  if (result.coding && codes.stored != nullptr) {
    result.value = derived_floats(layer, *result.coding);
  } else if (result.coding) {
    result.value = dequantise(graph, signed_codes(layer, {codes}),
                              {result.coding->scales.number(0), result.coding->zeros.number(0)});
  } else {
    Int8Formula formula(graph);
    Real steps = formula.input(layer.tracer.value_of(codes));
    if (how.zero.is_present()) steps = steps - formula.input(for_each_element(layer, how.zero, shape, how));
    result.value = formula.floats(steps * formula.input(for_each_element(layer, how.scale, shape, how)));
  }
  return result;
}

std::optional<ValueId> coded_weights(const Layer& layer, const Weights& weights) {
  std::optional<QuantisedValues> values = scales_by_row(weights);
  if (!values) return std::nullopt;
  const Coding& coding = *weights.operand.coding;
  const Shape& shape = coding.codes.stored->shape;
  const auto role = static_cast<Index>(Hasher().add(coding.digest(), weights.by_columns).finish().low);
  return layer.tracer.weights(coding.codes.stored, role, element_count(shape), [&] {
    values->codes = read_codes(coding.codes, weights.by_columns);
    return std::make_shared<Constant>(TensorType{DType::Float32, outputs_first(shape, weights.by_columns)},
                                      std::move(*values));
  });
}

std::optional<ValueId> convolve_coded(const Layer& layer, const Operand& x, const Shape& image, const Weights& weights,
                                      const ConvolutionPlan& plan, std::optional<ValueId> bias) {
  GraphBuilder& graph = layer.graph;
  if (!x.coding || !x.coding->is_uniform() || (bias && !graph.is_constant(*bias))) return std::nullopt;
  std::optional<QuantisedValues> rows = scales_by_row(weights);
  if (!rows || std::ssize(rows->scales) != plan.weight_shape[0]) return std::nullopt;

  const ValueId codes = signed_codes(layer, {weights.operand.coding->codes, weights.by_columns});
  IntegerFilters filters{graph.graph().constant(codes), std::move(rows->scales), std::move(rows->offsets), {}};
  if (bias) {
    const Tensor values = graph.constant_value(graph.reshape(*bias, {plan.weight_shape[0]}));
    filters.bias.assign(values.floats().begin(), values.floats().end());
  }
  const ValueId pixels = graph.reshape(signed_codes(layer, {x.coding->codes}), image);
  Int8Formula formula(graph);
  return formula.floats(convolve_in_integers(formula, pixels, filters, plan,
                                             {x.coding->scales.number(0), x.coding->zeros.number(0)}, std::nullopt));
}

}  // namespace runner::from_onnx
