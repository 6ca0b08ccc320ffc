#include <algorithm>
#include <numeric>
#include <utility>

#include "formats/common/integer.h"
#include "formats/common/movement.h"
#include "formats/common/products.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/coding.h"
#include "formats/onnx/ops/windows.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

Operand optional_operand(const Layer& layer, int index) {
  return layer.has_input(index) ? layer.operand(index) : Operand();
}

/// The input `scale`, and the zero after it.
Quantisation quantisation_at(const Layer& layer, int scale, Index axis = 1) {
  return {layer.operand(scale), optional_operand(layer, scale + 1), axis};
}

Quantisation stated_quantisation(const Layer& layer) {
  return {layer.operand(1), optional_operand(layer, 2), layer.integer("axis", 1), layer.integer("block_size", 0)};
}

void quantise_linear(Layer& layer) {
  const ElementType type = layer.has_input(2) ? layer.type(2) : layer.stated_type("output_dtype", ElementType::UInt8);
  layer.outputs.push_back(quantised(layer, layer.input(0), stated_quantisation(layer), type));
}

void dequantise_linear(Layer& layer) {
  Operand y = dequantised(layer, layer.operand(0), stated_quantisation(layer));
  y.type = layer.stated_type("output_dtype", y.type);
  require(!is_integer(held_as(y.type)), "it can't dequantise to {}", to_string(y.type));
  layer.outputs.push_back(y);
}

/// Gives codes that span the tensor's values and 0, their scale and their zero.
std::vector<Operand> quantised_dynamically(const Layer& layer, ValueId x) {
  GraphBuilder& graph = layer.graph;
  const auto extreme = [&](Reduce::Kind kind, ScalarOp bound) {
    return Term{graph, graph.reshape(graph.reduce(x, kind, all_axes(graph.rank(x))), {})}.apply(bound, 0);
  };
  const Term low = extreme(Reduce::Kind::Min, ScalarOp::Minimum),
             width = extreme(Reduce::Kind::Max, ScalarOp::Maximum) - low;
  const Term scale = width.select(width / 255, width.number(1));
  const ValueId zero = graph.cast((low / scale).apply(ScalarOp::Negate).apply(ScalarOp::RoundEven).value, DType::UInt8);
  const Quantisation how{{scale.value}, {zero, ElementType::UInt8}};
  return {quantised(layer, x, how, ElementType::UInt8), how.scale, how.zero};
}

void quantise_dynamically(Layer& layer) {
  layer.outputs = quantised_dynamically(layer, layer.floats(0).value);
}

// Exact products of codes less their zeros, which may be computed at run time.

struct Codes {
  Operand values, zero;
};

Codes codes_at(const Layer& layer, int values, int zero) {
  return {layer.operand(values), optional_operand(layer, zero)};
}

/// The zero of the signed codes.
Term signed_zero(const Layer& layer, const Codes& codes) {
  GraphBuilder& graph = layer.graph;
  const ValueId zero = codes.zero.is_present() ? layer.tracer.value_of(codes.zero) : graph.scalar(0, DType::Int32);
  return Term{graph, graph.cast(zero, DType::Int32)} - sign_offset(codes.values.type);
}

/// The sum of `(x - x_zero) * (w - w_zero)` over `depth` terms, from the sums of x * w, of w and of x.
ValueId without_zeros(const Term& products, const Term& x_zero, const Term& w_sums, const Term& w_zero,
                      const std::function<ValueId()>& x_sums, Index depth) {
  GraphBuilder& graph = products.graph;
  const Term y = products - x_zero * (w_sums - w_zero * depth);
  const bool centred = graph.is_constant(w_zero.value) &&
                       std::ranges::all_of(graph.constant_value(w_zero.value).ints(), std::logical_not());
  return (centred ? y : y - w_zero * Term{graph, x_sums()}).value;
}

/// Of each filter, as [1, O, 1, 1]. Stored codes are summed where they lie.
ValueId filter_sums(GraphBuilder& graph, ValueId filters) {
  const Shape shape = graph.shape(filters);
  const ConstantPtr stored = graph.graph().constant(filters);
  if (!stored || stored->quantised() == nullptr)
    return along_axis(graph, graph.reduce(filters, Reduce::Kind::Sum, {1, 2, 3}), 1, 4);
  const Index depth = extent_between(shape, 1, 4);
  graph.spend(element_count(shape) / 256);
  return generate(graph, {DType::Int32, {1, shape[0], 1, 1}},
                  [&, codes = stored->quantised()->codes.begin()](Index filter) {
                    return std::accumulate(codes + filter * depth, codes + (filter + 1) * depth, Index{0});
                  });
}

/// The image has no padding left to add.
ValueId convolve_exactly(ValueId image, const Term& x_zero, ValueId filters, const Term& w_zero,
                         const ConvolutionPlan& plan) {
  GraphBuilder& graph = x_zero.graph;
  filters = graph.reshape(filters, plan.weight_shape);
  const auto sums = [&](ValueId weights) {
    return graph.convolution(image, weights, plan.convolution, plan.output_size);
  };
  const auto window_sums = [&] {
    Shape shape = plan.weight_shape;
    if (plan.convolution.groups == 1) shape[0] = 1;
    return sums(generate(graph, {DType::Int8, shape}, [](Index) { return 1; }));
  };
  const Term products{graph, sums(filters)};
  return without_zeros(products, x_zero, {graph, filter_sums(graph, filters)},
                       {graph, along_axis(graph, w_zero.value, 1, 4)}, window_sums,
                       extent_between(plan.weight_shape, 1, 4));
}

ValueId multiply_exactly(const Layer& layer, const Codes& a, const Codes& b) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = signed_codes(layer, {a.values});
  const Term x_zero = signed_zero(layer, a), w_zero = signed_zero(layer, b);
  Shape shape = graph.shape(x);
  if (b.values.stored != nullptr && b.values.stored->shape.size() == 2 && !shape.empty() &&
      element_count(graph.shape(x_zero.value)) == 1) {
    const Index depth = std::exchange(shape.back(), 1), rows = element_count(shape);
    shape.back() = b.values.stored->shape[1];
    return graph.reshape(
        convolve_exactly(graph.reshape(x, {rows, depth, 1, 1}), {graph, graph.reshape(x_zero.value, {})},
                         signed_codes(layer, {b.values, true}), w_zero, {{}, {1, 1}, {shape.back(), depth, 1, 1}}),
        shape);
  }
  // A vector of zeros has one for each row of a, or for each column of b.
  const Term row_zero = graph.rank(x_zero.value) == 1 ? Term{graph, insert_axis(graph, x_zero.value, 1)} : x_zero;
  return with_vectors_as_matrices(graph, x, signed_codes(layer, {b.values}), [&](ValueId left, ValueId right) {
    const Term products{graph, graph.matmul(left, right)};
    return without_zeros(
        products, row_zero, {graph, graph.reduce(right, Reduce::Kind::Sum, {-2})}, w_zero,
        [&] { return graph.reduce(left, Reduce::Kind::Sum, {-1}); }, graph.shape(left).back());
  });
}

void integer_product(Layer& layer) {
  layer.emit(multiply_exactly(layer, codes_at(layer, 0, 2), codes_at(layer, 1, 3)), ElementType::Int32);
}

void integer_convolution(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape input = layer.shape(0), weights = layer.shape(1, layer.rank(0));
  const Geometry geometry = geometry_of(layer, input, {weights.begin() + std::min(layer.rank(0), 2), weights.end()});
  ConvolutionPlan plan = plan_of(layer, geometry, weights);
  const Term x_zero{graph, graph.reshape(signed_zero(layer, codes_at(layer, 0, 2)).value, {})};
  const Pair before = std::exchange(plan.convolution.window.pad, {0, 0});
  const Padding padding{.before = {0, 0, before[0], before[1]},
                        .after = {0, 0, geometry[0].after, geometry.size() > 1 ? geometry[1].after : 0},
                        .value = x_zero.value};
  const ValueId image =
      pad_or_crop(graph, graph.reshape(signed_codes(layer, {layer.operand(0)}), as_image(input)), padding);
  const ValueId filters = signed_codes(layer, {layer.operand(1)});
  const ValueId y = convolve_exactly(image, x_zero, filters, signed_zero(layer, codes_at(layer, 1, 3)), plan);
  layer.emit(graph.reshape(y, result_shape(input[0], weights[0], geometry)), ElementType::Int32);
}

void emit_scaled_sums(Layer& layer, ValueId sums, const Term& scale, int bias) {
  const Term y = Term{layer.graph, sums} * scale;
  layer.emit(layer.has_input(bias) ? y + layer.floats(bias) : y, layer.type(2));
}

void integer_product_as_floats(Layer& layer) {
  const ValueId sums = multiply_exactly(layer, codes_at(layer, 0, 4), codes_at(layer, 1, 5));
  emit_scaled_sums(layer, sums, layer.floats(2) * layer.floats(3), 6);
}

void dynamic_product(Layer& layer) {
  const std::vector<Operand> a = quantised_dynamically(layer, layer.floats(0).value);
  const ValueId sums = multiply_exactly(layer, {a[0], a[2]}, codes_at(layer, 1, 3));
  emit_scaled_sums(layer, sums, Term{layer.graph, a[1].value} * layer.floats(2), 4);
}

// A QLinear op is a float op between dequantising and quantising. Each tensor is followed by its scale and its zero.

Operand dequantised_input(const Layer& layer, int index, Index axis = 1) {
  return dequantised(layer, layer.operand(index), quantisation_at(layer, index + 1, axis));
}

void emit_quantised(Layer& layer, const Operand& y, int scale, int typical_input = 0) {
  const ElementType type = layer.type(layer.has_input(scale + 1) ? scale + 1 : typical_input);
  layer.outputs.push_back(quantised(layer, layer.tracer.value_of(y), quantisation_at(layer, scale), type));
}

/// Integers in the units of the sums.
Operand dequantised_bias(const Layer& layer, int index) {
  if (!layer.has_input(index)) return {};
  return {(layer.floats(index) * (layer.floats(1) * layer.floats(4))).value};
}

std::string_view float_op_of(const Layer& layer) {
  return layer.node.type.substr(std::string_view("QLinear").size());
}

void quantised_unary(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const bool channels_last = layer.flag("channels_last");
  Operand x = dequantised_input(layer, 0);
  if (channels_last) x = {move_axis(graph, x.value, -1, 1)};
  const Operand y = layer.import_as(float_op_of(layer), {x});
  emit_quantised(layer, channels_last ? Operand{move_axis(graph, y.value, 1, -1)} : y, 3);
}

void quantised_binary(Layer& layer) {
  emit_quantised(
      layer, layer.import_as(float_op_of(layer), {dequantised_input(layer, 0, -2), dequantised_input(layer, 3, -1)}),
      6);
}

void quantised_convolution(Layer& layer) {
  emit_quantised(layer,
                 layer.import_as(
                     "Conv", {dequantised_input(layer, 0), dequantised_input(layer, 3, 0), dequantised_bias(layer, 8)}),
                 6);
}

void quantised_gemm(Layer& layer) {
  Operand bias = dequantised_bias(layer, 6);
  if (bias.is_present())
    bias.value = layer.graph.apply_scalar(ScalarOp::Multiply, bias.value, layer.number("alpha", 1));
  const Operand y = layer.import_as(
      "Gemm", {dequantised_input(layer, 0), dequantised_input(layer, 3, layer.flag("transB") ? 0 : 1), bias});
  layer.has_input(7) ? emit_quantised(layer, y, 7) : layer.outputs.push_back(y);
}

void quantised_concat(Layer& layer) {
  std::vector<Operand> parts;
  for (int index = 2; index < layer.input_count(); index += 3) parts.push_back(dequantised_input(layer, index));
  emit_quantised(layer, layer.import_as("Concat", parts), 0, 2);
}

void quantised_where(Layer& layer) {
  emit_quantised(layer,
                 layer.import_as("Where", {layer.operand(0), dequantised_input(layer, 1), dequantised_input(layer, 4)}),
                 7, 1);
}

constexpr Operator kQuantisedOps[] = {
    {"QuantizeLinear", quantise_linear, "To integers of 2 to 16 bits: by tensor, by axis or by block."},
    {"DequantizeLinear", dequantise_linear,
     "Conv, Gemm and MatMul run in int8 if their input and their weights both come from it. Otherwise weights keep "
     "their codes."},
    {"DynamicQuantizeLinear", quantise_dynamically},
    {"MatMulInteger", integer_product},
    {"ConvInteger", integer_convolution, "Over one or two axes."},
    {"QLinearMatMul", quantised_binary},
    {"QLinearConv", quantised_convolution},
    {"com.microsoft.QuantizeLinear", quantise_linear},
    {"com.microsoft.DequantizeLinear", dequantise_linear},
    {"com.microsoft.QLinearAdd", quantised_binary},
    {"com.microsoft.QLinearMul", quantised_binary},
    {"com.microsoft.QLinearSigmoid", quantised_unary},
    {"com.microsoft.QLinearLeakyRelu", quantised_unary},
    {"com.microsoft.QLinearSoftmax", quantised_unary},
    {"com.microsoft.QLinearAveragePool", quantised_unary},
    {"com.microsoft.QLinearGlobalAveragePool", quantised_unary},
    {"com.microsoft.QLinearConcat", quantised_concat},
    {"com.microsoft.QLinearWhere", quantised_where},
    {"com.microsoft.QGemm", quantised_gemm},
    {"com.microsoft.MatMulIntegerToFloat", integer_product_as_floats},
    {"com.microsoft.DynamicQuantizeMatMul", dynamic_product},
};

}  // namespace

Family quantised_family() {
  return {"Quantised ops", kQuantisedOps};
}

}  // namespace runner::from_onnx
