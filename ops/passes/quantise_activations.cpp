#include <algorithm>
#include <cmath>
#include <utility>

#include "core/graph/expression_writer.h"
#include "core/graph/uses.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

constexpr float kLargestCode = 127;

/// Weights as nearly whole numbers within ±127, which an integer product rounds. An output channel's factor undoes both
/// that scaling and the activations' multiplication by 127.
struct ScaledWeights {
  ConstantPtr numbers, factors;
};

/// Blocks keep their own codes, so they stay as small on the device. Only their scales change.
ScaledWeights scale_weights(const Constant& weights, Index channels) {
  QuantisedValues values = *weights.quantised();
  const Index blocks = std::ssize(values.scales) / channels;
  const Tensor factors({DType::Float32, {channels}});
  std::vector<float> line(blocks * values.group_size);
  for (Index channel = 0; channel < channels; ++channel) {
    weights.read(channel * std::ssize(line), line);
    float largest = 0;
    for (const float weight : line) largest = std::max(largest, std::abs(weight));
    // Symmetric codes with one scale are whole numbers already.
    const bool exact = blocks == 1 && values.offsets.empty();
    const float factor = exact ? values.scales[channel] : largest / kLargestCode;
    factors.floats()[channel] = factor / kLargestCode;
    for (Index group = channel * blocks; group < (channel + 1) * blocks; ++group) {
      values.scales[group] = factor == 0 ? 0 : values.scales[group] / factor;
      if (!values.offsets.empty()) values.offsets[group] = factor == 0 ? 0 : values.offsets[group] / factor;
    }
  }
  return {std::make_shared<Constant>(weights.type(), std::move(values)), std::make_shared<Constant>(factors)};
}

bool suits(const Graph& graph, const Node& node) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  if (convolution == nullptr || convolution->transposed || convolution->groups > 1) return false;
  if (is_integer(graph.dtype(node.inputs[0]))) return false;  // So that the pass can run twice.
  const ConstantPtr& weights = graph.constant(node.inputs[1]);
  const Shape& shape = graph.shape(node.inputs[1]);
  constexpr Index kFewestChannels = 16;  // A picture's three would gain nothing, and lose the most.
  return weights != nullptr && weights->quantised() != nullptr && !is_integer(graph.dtype(node.inputs[1])) &&
         std::ssize(weights->quantised()->scales) % shape[0] == 0 && shape[1] >= kFewestChannels;
}

/// Scaling takes two more dispatches and passes over the input, and int8 saves at most half of the product's time.
bool pays_for_scaling(const Graph& graph, const Node& node, const Target& target) {
  constexpr Index kLeastProductsForAnInput = 4096;
  constexpr double kLeastProductsForAUnit = 4e7;
  if (target.device.software || !target.device.half_matrix || target.precision == Precision::Fp32) return true;
  const Shape& filter = graph.shape(node.inputs[1]);
  const Index depth = element_count(filter) / filter[0];
  const double products = static_cast<double>(element_count(graph.shape(node.output))) * static_cast<double>(depth);
  return element_count(filter) / filter[1] >= kLeastProductsForAnInput &&
         products >= kLeastProductsForAUnit * target.device.compute_units;
}

void rewrite(Graph& graph, const Node& node) {
  const auto add = [&](Op op, std::vector<ValueId> inputs, DType dtype, Shape shape) {
    return append_node(graph, std::move(op), std::move(inputs), {dtype, std::move(shape)}, node.name);
  };
  const ValueId x = node.inputs[0];
  const Shape input = graph.shape(x), output = graph.shape(node.output), filter = graph.shape(node.inputs[1]);

  // A sum can have only one scale: that of its pixel, or of its picture if the window spans several.
  const bool by_pixel =
      std::get<Convolution>(node.op).window == Window{} && input[2] == output[2] && input[3] == output[3];
  const ValueId magnitudes = add(Elementwise{{{ScalarOp::Input}, {ScalarOp::Abs}}}, {x}, DType::Float32, input);
  ValueId largest = add(Reduce{Reduce::Kind::Max}, {magnitudes}, DType::Float32, {input[0], 1, input[2], input[3]});
  if (!by_pixel) largest = add(Reduce{Reduce::Kind::Max}, {largest}, DType::Float32, {input[0], 1, 1, 1});

  // Where all is zero this is 0 / 0, which ToInt makes 0. The clamp covers a `largest` that was stored in 16 bits.
  ExpressionWriter quantise(graph);
  const auto fraction = quantise.input(x) / quantise.input(largest);
  (fraction * kLargestCode).apply(ScalarOp::RoundEven).apply(ScalarOp::ToInt).clamp(-kLargestCode, kLargestCode);
  const ValueId codes = add(quantise.op(), quantise.inputs(), DType::Int8, input);

  const ScaledWeights weights = scale_weights(*graph.constant(node.inputs[1]), filter[0]);
  const ValueId sums = add(node.op, {codes, append_constant(graph, weights.numbers, filter)}, DType::Int32, output);
  const ValueId factors = append_constant(graph, weights.factors, {1, filter[0], 1, 1});
  ExpressionWriter restore(graph);
  const auto scaled = restore.input(sums).to_float() * restore.input(factors);
  scaled.apply(ScalarOp::Multiply, restore.input(largest));
  graph.nodes.push_back({restore.op(), restore.inputs(), node.output, node.name, {}});
}

}  // namespace

void quantise_activations(Graph& graph, const Target& target) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (suits(graph, node) && pays_for_scaling(graph, node, target)) {
      rewrite(graph, node);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace runner
