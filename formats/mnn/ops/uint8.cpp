// TFLite's uint8 ops. Inside, every value and zero point is 128 lower, so that they share the int8 kernels.
#include <algorithm>
#include <cmath>

#include "core/builder/term.h"
#include "formats/mnn/operators.h"
#include "formats/mnn/ops/int8.h"

namespace runner::from_mnn {
namespace {

constexpr double kShift = 128;

/// The grid of a softmax's or a logistic's result.
constexpr Grid kFractions{1.0 / 256, -kShift};

Grid grid_of(const mnn::Affine* affine) {
  const auto& stated = present(affine, "a scale");
  return {stated.scale(), stated.zero() - kShift};
}

Grid activated(Grid grid, mnn::Uint8Activation activation) {
  const auto limit = [&](double low, double high) {
    grid.low = std::max(grid.low, grid.zero + std::round(low * grid.reciprocal()));
    grid.high = std::min(grid.high, grid.zero + std::round(high * grid.reciprocal()));
  };
  switch (activation) {
    case mnn::Uint8Activation::None: break;
    case mnn::Uint8Activation::Relu: grid.low = std::max(grid.low, grid.zero); break;
    case mnn::Uint8Activation::Relu6: limit(0, 6); break;
    case mnn::Uint8Activation::ReluToOne: limit(-1, 1); break;
    default: fail(Fault::Unsupported, "fused activation {} is not supported", static_cast<int>(activation));
  }
  return grid;
}

ValueId codes_of(const Layer& layer, int index) {
  // Old converters declared some uint8 inputs as floats.
  if (is_integer(layer.graph.dtype(layer.input(index)))) return input_codes(layer, index);
  return quantise(layer.graph, layer.input(index), {.zero = -kShift});
}

void emit_uint8(Layer& layer, ValueId codes) {
  GraphBuilder& graph = layer.graph;
  layer.outputs.push_back(
      {graph.cast(graph.apply_scalar(ScalarOp::Add, codes, kShift), DType::UInt8), layer.layout(0), codes});
}

/// The file has the output channel last, after the taps and the input channel.
ConstantPtr reordered_weights(const Layer& layer, const mnn::Uint8Convolution& parameters, Index outputs, Index taps) {
  return layer.file.constant(&parameters, 0, [&] {
    const auto& stored = each(parameters.weights());
    const Index count = stored.size(), channels = count / element_count({outputs, taps});
    require(channels * outputs * taps == count, "{} weights don't suit {} output channels and {} taps", count, outputs,
            taps);
    QuantisedValues values{.codes = std::vector<std::int8_t>(count)};
    for (Index i = 0; i < count; ++i) {
      const Index output = i % outputs, channel = i / outputs % channels, tap = i / outputs / channels;
      values.codes[(output * channels + channel) * taps + tap] = static_cast<std::int8_t>(stored[i] - 128);
    }
    return std::make_shared<Constant>(TensorType{DType::Int8, {count}}, std::move(values));
  });
}

void sum(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Uint8Add>();
  const int rank = std::max(layer.rank(0), layer.rank(1));
  Int8Formula formula(graph);
  const auto addend = [&](int index, const mnn::Affine* affine) {
    Shape shape = layer.shape(index);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    return formula.input(graph.reshape(codes_of(layer, index), shape), grid_of(affine));
  };
  const Real first = addend(0, parameters.first());
  const Real total = first + addend(1, parameters.second());
  emit_uint8(layer, formula.quantised(total, activated(grid_of(parameters.output()), parameters.activation())));
}

template <typename Table, Pool::Kind kind>
void pooling(Layer& layer) {
  const auto& parameters = layer.parameters<Table>();
  const Pair pad{parameters.pad_y(), parameters.pad_x()};
  const PoolGeometry geometry{.kind = kind,
                              .size = {parameters.kernel_y(), parameters.kernel_x()},
                              .stride = {parameters.stride_y(), parameters.stride_x()},
                              .before = pad,
                              .after = pad,
                              .rule = parameters.pad_rule()};
  const bool clamps = parameters.high() > parameters.low();
  const Grid range = clamps ? Grid{.low = parameters.low() - kShift, .high = parameters.high() - kShift} : Grid{};
  emit_uint8(layer, pool_codes(layer, geometry, 0.5, range));
}

void uint8_concat(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Uint8Concat>();
  std::vector<ValueId> parts;
  for (int index = 0; index < std::max(layer.input_count(), 1); ++index) {
    parts.push_back(codes_of(layer, index));
    if (parameters.output() == nullptr ||
        index >= std::min(size_of(parameters.input_scales()), size_of(parameters.input_zeros())))
      continue;
    const Grid from{parameters.input_scales()->Get(index), parameters.input_zeros()->Get(index) - kShift},
        to = grid_of(parameters.output());
    if (from.has_codes_of(to) || from.scale == 0 || to.scale == 0) continue;
    Int8Formula formula(graph);
    parts.back() = formula.quantised(formula.input(parts.back(), from), to);
  }
  emit_uint8(layer, graph.concat(parts, parameters.axis()));
}

void reshape_codes(Layer& layer) {
  Shape shape = layer.has_input(1) ? layer.input_integers(1) : integers(layer.parameters<mnn::Uint8Reshape>().shape());
  emit_uint8(layer, reshape(layer.graph, codes_of(layer, 0), std::move(shape)));
}

void logistic(Layer& layer) {
  Int8Formula formula(layer.graph);
  const Real x = formula.input(codes_of(layer, 0), grid_of(layer.parameters<mnn::Uint8Logistic>().input()));
  emit_uint8(layer, formula.quantised(x.apply(ScalarOp::Sigmoid), kFractions));
}

void uint8_softmax(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto& parameters = layer.parameters<mnn::Uint8Softmax>();
  const ValueId logits = dequantise(graph, codes_of(layer, 0), {parameters.beta() * parameters.input_scale()});
  emit_uint8(layer, quantise(graph, graph.softmax(logits, -1), kFractions));
}

/// TensorFlow's form, whose inputs 1 and 2 are the ends of the range that the codes span.
ValueId dequantise_by_range(const Layer& layer, mnn::RangeRule rule) {
  GraphBuilder& graph = layer.graph;
  const DType dtype = graph.dtype(layer.input(0));
  const double lowest = dtype == DType::UInt8 ? 0 : dtype == DType::Int8 ? -128 : INT32_MIN;
  const double highest = dtype == DType::UInt8 ? 255 : -lowest - 1;
  const auto end = [&](int index) { return Term{graph, graph.reshape(layer.float_input(index), {})}; };
  const Term codes{graph, layer.float_input(0)}, low = end(1), high = end(2);
  if (rule == mnn::RangeRule::Scaled)
    return (codes * (lowest == 0 ? high / highest : (low / lowest).apply(ScalarOp::Maximum, high / highest))).value;
  const Term step = (high - low) / (highest - lowest);
  const Term start = rule == mnn::RangeRule::MinCombined
                         ? low
                         : step.apply(ScalarOp::Equal, 0).select(low, (low / step).apply(ScalarOp::Round) * step);
  return ((codes - lowest) * step + start).value;
}

void to_floats(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Uint8Dequantise>();
  if (parameters.dialect() != mnn::Uint8Dialect::TFLite)
    return layer.emit(dequantise_by_range(layer, parameters.rule()));
  Grid grid = grid_of(parameters.input());
  grid.zero += kShift;
  layer.emit(dequantise(layer.graph, layer.input(0), grid));
}

constexpr Operator kUint8Ops[] = {
    {OpType::TfQuantizedConv2D, uint8_convolution, "Sums are exact 32-bit integers."},
    {OpType::QuantizedDepthwiseConv2D, uint8_convolution, "Any depth multiplier."},
    {OpType::QuantizedAdd, sum},
    {OpType::QuantizedAvgPool, pooling<mnn::Uint8AveragePool, Pool::Kind::Average>},
    {OpType::QuantizedMaxPool, pooling<mnn::Uint8MaxPool, Pool::Kind::Max>},
    {OpType::QuantizedConcat, uint8_concat, "Inputs are brought to the output's scale, as in TFLite."},
    {OpType::QuantizedReshape, reshape_codes},
    {OpType::QuantizedLogistic, logistic},
    {OpType::QuantizedSoftmax, uint8_softmax},
    {OpType::Dequantize, to_floats, "TFLite's form, and TensorFlow's three modes."},
};

}  // namespace

void uint8_convolution(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Uint8Convolution>();
  const auto& geometry = present(parameters.geometry(), "its geometry");
  const Index outputs = geometry.output_channels();
  require(outputs > 0 && outputs <= size_of(parameters.weights()), "{} weights don't suit {} output channels",
          size_of(parameters.weights()), outputs);
  const Pair size = window_of(geometry).size;
  const Grid from = grid_of(parameters.input()), weights = grid_of(parameters.weight_affine());

  IntegerFilters filters{.codes = reordered_weights(layer, parameters, outputs, element_count({size[0], size[1]}))};
  filters.scales.assign(outputs, static_cast<float>(weights.scale));
  filters.offsets.assign(outputs, static_cast<float>(-weights.zero * weights.scale));
  for (const int bias : each(parameters.bias()))
    filters.bias.push_back(static_cast<float>(bias * from.scale * weights.scale));

  const Operand x{codes_of(layer, 0), layer.layout(0)};
  const Layer on_codes(layer.tracer, layer.scope, layer.op, {&x, 1});
  emit_uint8(layer, convolve_codes(on_codes, geometry, filters, from,
                                   activated(grid_of(parameters.output()), parameters.activation())));
}

Family uint8_family() {
  return {"TFLite's uint8 tensors", kUint8Ops};
}

}  // namespace runner::from_mnn
