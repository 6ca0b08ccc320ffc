// Ops whose tensors really are int8.
#include "formats/mnn/ops/int8.h"

#include <algorithm>
#include <numeric>

#include "core/builder/term.h"
#include "formats/mnn/coded_weights.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

std::vector<float> numbers(const List<float>* list) {
  return {each(list).begin(), each(list).end()};
}

int channel_axis(const Layer& layer) {
  return layer.layout(0) == Layout::Nhwc || layer.rank(0) < 2 ? -1 : 1;
}

std::vector<float> zero_points(const mnn::Int8Parameters& parameters) {
  if (size_of(parameters.float_zeros()) > 0) return numbers(parameters.float_zeros());
  return {static_cast<float>(parameters.zero())};
}

Grid range_of(const mnn::Int8Parameters& parameters) {
  return {.low = static_cast<double>(parameters.low()), .high = static_cast<double>(parameters.high())};
}

/// The integers of a Convolution table, from either place that may hold them.
ConstantPtr weight_codes(const Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Convolution>();
  return layer.file.constant(&parameters, 0, [&] {
    const auto coded = find_coded_layer(layer.file, layer.op, parameters.coded(), parameters.external(), 0);
    QuantisedValues values =
        coded ? decode_codes(*coded)
              : QuantisedValues{
                    .codes = layer.file.stored(or_defaults(parameters.integer()).weights()).copy_as<std::int8_t>()};
    const TensorType type{DType::Int8, {std::ssize(values.codes)}};
    return std::make_shared<Constant>(type, std::move(values));
  });
}

void float_to_int8(Layer& layer) {
  const auto* parameters = layer.op.parameters_as_Int8Parameters();
  if (parameters == nullptr) return layer.emit(input_codes(layer, 0));
  Int8Formula formula(layer.graph);
  const Real steps =
      formula.times(formula.input(layer.input(0)), numbers(parameters->tensor_scales()), channel_axis(layer));
  layer.emit(
      formula.nearest_codes(formula.plus(steps, zero_points(*parameters), channel_axis(layer)), range_of(*parameters)));
}

void int8_to_float(Layer& layer) {
  const auto* parameters = layer.op.parameters_as_Int8Parameters();
  if (parameters == nullptr) {
    const std::optional<Grid> grid = input_grid(layer, 0);
    require(grid.has_value(), "neither it nor its input has a scale");
    return layer.emit(dequantise(layer.graph, input_codes(layer, 0), *grid));
  }
  std::vector<float> shifts = zero_points(*parameters);
  for (float& shift : shifts) shift = -shift;
  Int8Formula formula(layer.graph);
  const Real steps = formula.plus(formula.input(input_codes(layer, 0)), shifts, channel_axis(layer));
  layer.emit(formula.floats(formula.times(steps, numbers(parameters->tensor_scales()), channel_axis(layer))));
}

void int8_convolution(Layer& layer) {
  if (layer.op.parameters_as_Uint8Convolution() != nullptr) return uint8_convolution(layer);
  const auto& parameters = layer.parameters<mnn::Convolution>();
  const auto& geometry = present(parameters.geometry(), "its geometry");
  const auto& integer = or_defaults(parameters.integer());
  const auto& coded = or_defaults(parameters.coded());
  Grid from{coded.input_scale(), static_cast<double>(integer.zero())}, to = range_of(integer);
  to.scale = coded.output_scale();
  to.zero = integer.output_zero();
  const bool gives_floats = integer.output_type() == mnn::ElementType::Float32;

  if (size_of(integer.scales()) > 0) {
    // The old form: a scale takes a sum straight to the output's steps, and the bias has the zero points in it.
    IntegerFilters filters{.codes = weight_codes(layer), .scales = numbers(integer.scales())};
    const double ratio = from.scale != 0 && to.scale != 0 ? from.scale / to.scale : 1;
    const std::vector<std::int8_t>& codes = filters.codes->quantised()->codes;
    const Index depth = std::ssize(codes) / std::max(geometry.output_channels(), 1);
    for (Index o = 0;
         o < std::min(size_of(integer.bias()), size_of(integer.scales())) && o < geometry.output_channels(); ++o) {
      const double folded =
          from.zero * std::accumulate(codes.begin() + o * depth, codes.begin() + (o + 1) * depth, 0.0);
      filters.bias.push_back(
          static_cast<float>((integer.bias()->Get(o) + folded) * filters.scales[o] * ratio - to.zero));
    }
    from.scale = ratio;
    to.scale = 1;
    return layer.emit(convolve_codes(layer, geometry, filters, from, gives_floats ? std::nullopt : std::optional(to)));
  }

  const std::optional<Grid> stated_from = input_grid(layer, 0), stated_to = output_grid(layer, 0);
  if (stated_from && stated_to && stated_from->scale != 0 && stated_to->scale != 0) {
    from = *stated_from;
    to = *stated_to;
  }
  const std::optional<IntegerFilters> filters = coded_filters(layer);
  require(filters.has_value(), "it lacks integer weights with one scale for each output channel");
  require(from.scale != 0 && (to.scale != 0 || gives_floats), "its input's or its output's scale is missing");
  if (gives_floats) return layer.emit(convolve_codes(layer, geometry, *filters, from, std::nullopt));
  emit_codes(layer, convolve_codes(layer, geometry, *filters, from, to), to, layer.layout(0));
}

/// Always a sum, whatever kind the file names. It truncates, as MNN's portable and x86 code do.
void int8_sum(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Int8Eltwise>();
  Int8Formula formula(layer.graph);
  const auto scaled = [&](Real x, const mnn::Int8Parameters* scales) {
    return formula.times(x, numbers(or_defaults(scales).tensor_scales()), channel_axis(layer));
  };
  const Real first = scaled(formula.input(input_codes(layer, 0)), parameters.first());
  const Real second = scaled(formula.input(input_codes(layer, 1)), parameters.second());
  layer.emit(formula.codes(scaled(first + second, parameters.output()), {.low = -127}));
}

void int8_pooling(Layer& layer) {
  layer.emit(pool_int8(layer));
}

/// Gives codes that span the input's range, their scale, and their zero point.
void quantise_by_range(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = layer.float_input(0);
  const auto extreme = [&](Reduce::Kind kind) { return Term{graph, graph.reduce(reshape(graph, x, {-1}), kind, {0})}; };
  const Term lowest = extreme(Reduce::Kind::Min), spread = extreme(Reduce::Kind::Max) - lowest;
  const Term range = spread.apply(ScalarOp::Equal, 0).select(spread.number(1), spread);
  const Term zero = (lowest * -255 / range).apply(ScalarOp::Round) - 128;

  Int8Formula formula(graph);
  const auto everywhere = [&](const Term& term) {
    return formula.input(graph.reshape(term.value, Shape(graph.rank(x), 1)));
  };
  const Real stretched = formula.input(x) * 255;
  const Real steps = stretched / everywhere(range);
  layer.emit(formula.nearest_codes(steps + everywhere(zero), {}));
  layer.emit((range / 255).value);
  layer.emit(zero.value);
}

constexpr Operator kInt8Ops[] = {
    {OpType::FloatToInt8, float_to_int8},
    {OpType::Int8ToFloat, int8_to_float},
    {OpType::DynamicQuant, quantise_by_range},
    {OpType::ConvInt8, int8_convolution, "Sums are exact 32-bit integers."},
    {OpType::DepthwiseConvInt8, int8_convolution},
    {OpType::EltwiseInt8, int8_sum},
    {OpType::PoolInt8, int8_pooling},
};

}  // namespace

std::optional<IntegerFilters> coded_filters(const Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Convolution>();
  const Index outputs = or_defaults(parameters.geometry()).output_channels();
  IntegerFilters filters{.bias = convolution_bias(layer.file, layer.op, parameters).copy_as<float>()};
  if (const ConstantPtr weights = layer_weights(layer.file, layer.op)) {
    const QuantisedValues* values = weights->quantised();
    if (values == nullptr || std::ssize(values->scales) != outputs) return std::nullopt;
    filters.scales = values->scales;
    filters.offsets = values->offsets;
  } else if (size_of(or_defaults(parameters.integer()).weights()) > 0) {
    filters.scales = numbers(or_defaults(parameters.coded()).scales());
  } else {
    return std::nullopt;
  }
  filters.codes = weight_codes(layer);
  return filters;
}

ValueId pool_int8(const Layer& layer) {
  const Shape image = layer.graph.shape(image_input(layer, 0));
  return pool_codes(layer, pool_geometry(layer.parameters<mnn::Pool>(), image), 0);
}

void emit_codes(Layer& layer, ValueId codes, const Grid& grid, Layout layout) {
  if (layer.graph.dtype(layer.input(0)) == DType::Int8) return layer.emit(codes, layout);
  layer.outputs.push_back({dequantise(layer.graph, codes, grid), layout, codes});
}

Family int8_family() {
  return {"Int8 tensors", kInt8Ops};
}

}  // namespace runner::from_mnn
