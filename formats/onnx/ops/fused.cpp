// Ops that ONNX Runtime's optimiser makes of several others.
#include "formats/common/activations.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/activations.h"
#include "formats/onnx/ops/arithmetic.h"
#include "formats/onnx/ops/normalisation.h"

namespace runner::from_onnx {
namespace {

/// Input 0, plus that input if the layer has it.
Term biased(const Layer& layer, int bias) {
  return {layer.graph,
          layer.has_input(bias) ? with_addend(layer, layer.operand(0), layer.input(bias)).value : layer.input(0)};
}

template <ScalarOp gelu>
void biased_gelu(Layer& layer) {
  layer.emit(biased(layer, 1).apply(gelu));
}

void biased_split_gelu(Layer& layer) {
  layer.emit(gate_halves(biased(layer, 1)));
}

void biased_sum(Layer& layer) {
  layer.emit(biased(layer, 1) + layer.term(2));
}

Term normalised_rows(const Layer& layer, const Term& x, bool subtract_mean) {
  return {layer.graph, layer.graph.normalize(
                           x.value, {-1, layer.graph.rank(x.value), layer.number("epsilon", 1e-12F), subtract_mean})};
}

/// Its second and third outputs are statistics for training.
template <bool subtract_mean>
void skip_layer_norm(Layer& layer) {
  if (layer.wants_output(1) || layer.wants_output(2))
    fail(Fault::Unsupported, "outputs for training are not supported");
  const Term sum = biased(layer, subtract_mean ? 4 : 3) + layer.term(1);
  layer.emit(scaled_and_shifted(layer, normalised_rows(layer, sum, subtract_mean), 2, subtract_mean ? 3 : -1));
  layer.outputs.resize(3);
  layer.emit(sum);
}

/// Inputs: tokens, segments, the tables for tokens, positions and segments, gamma, beta, mask and positions.
void embed_layer_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Shape tokens = layer.shape(0, 2);
  const auto rows = [&](int table, ValueId indices) { return Term{graph, graph.take(layer.input(table), indices, 0)}; };
  require(layer.has_input(8) || tokens[1] <= layer.shape(3, 2)[0], "it has positions for fewer than {} tokens",
          tokens[1]);
  const ValueId positions = layer.has_input(8) ? layer.indices(8).value : positions_along(graph, tokens[1], 1, 2);
  const Term placed = rows(2, layer.indices(0).value) + rows(3, positions);
  const Term sum = layer.has_input(1) ? placed + rows(4, layer.indices(1).value) : placed;
  layer.emit(scaled_and_shifted(layer, normalised_rows(layer, sum, true), 5, 6), layer.type(2));
  const ValueId mask = layer.has_input(7) ? layer.indices(7).value : filled(graph, {DType::Int32, tokens});
  layer.emit(element_at(graph, graph.reduce(mask, Reduce::Kind::Sum, {1}), 1, 0), ElementType::Int32);
  layer.emit(sum, layer.type(2));
}

/// Inputs: x, gamma, beta, and two addends. The first has x's shape, or lacks its pixels. The second is a bias.
void fused_group_norm(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int channels = layer.flag("channels_last", true) ? -1 : 1;
  const auto vector = [&](int input) { return Term{graph, along_axis(graph, layer.input(input), 1, layer.rank(0))}; };
  ValueId x = move_axis(graph, layer.floats(0).value, channels, 1);
  if (layer.has_input(3)) {
    const ValueId skip = move_axis(graph, layer.floats(3).value, channels, 1);
    Shape shape = graph.shape(skip);
    shape.resize(layer.rank(0), 1);
    x = graph.apply(ScalarOp::Add, {x, graph.reshape(skip, shape)});
  }
  if (layer.has_input(4)) x = (Term{graph, x} + vector(4)).value;
  const Term unit{
      graph, graph.reshape(normalise_groups(graph, x, layer.integer("groups"), layer.number("epsilon", 1e-5F), true),
                           graph.shape(x))};
  const Term y = unit * vector(1) + vector(2);
  layer.emit(move_axis(graph, (layer.flag("activation") ? y.apply(ScalarOp::Silu) : y).value, 1, channels));
  layer.emit(move_axis(graph, x, 1, channels));
}

void channels_last_convolution(Layer& layer) {
  std::vector<Operand> operands = layer.inputs;
  for (const int index : {1, 0})
    operands[index] = {move_axis(layer.graph, layer.input(index), -1, 1), layer.type(index)};
  layer.emit(move_axis(layer.graph, layer.import_as("Conv", operands).value, 1, -1));
}

void emit_activated(Layer& layer, const Term& y, const std::vector<float>& stated) {
  if (layer.text("activation").empty()) return layer.emit(y);
  const Activation& activation = activation_named(layer.text("activation"));
  const auto parameter = [&](std::size_t index) {
    return index < stated.size() ? stated[index] : activation.defaults[index];
  };
  layer.emit(activation.function(y, parameter(0), parameter(1)));
}

void fused_convolution(Layer& layer) {
  const Term y{layer.graph, layer.import_as("Conv", layer.inputs).value};
  const Attribute* parameters = layer.find("activation_params");
  emit_activated(layer, layer.has_input(3) ? y + layer.term(3) : y,
                 parameters != nullptr ? parameters->numbers : std::vector<float>());
}

void fused_gemm(Layer& layer) {
  std::vector<float> parameters;
  if (layer.has("activation_alpha")) parameters.push_back(layer.number("activation_alpha"));
  for (const std::string_view second : {"activation_beta", "activation_gamma"}) {
    if (layer.has(second) && parameters.size() == 1) parameters.push_back(layer.number(second));
  }
  emit_activated(layer, {layer.graph, layer.import_as("Gemm", layer.inputs).value}, parameters);
}

constexpr Operator kFusedOps[] = {
    {"com.microsoft.BiasGelu", biased_gelu<ScalarOp::Gelu>},
    {"com.microsoft.FastGelu", biased_gelu<ScalarOp::GeluTanh>},
    {"com.microsoft.BiasSplitGelu", biased_split_gelu},
    {"com.microsoft.BiasAdd", biased_sum},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {"com.microsoft.GroupNorm", fused_group_norm},
    {"com.microsoft.SkipGroupNorm", fused_group_norm},
    {"com.microsoft.NhwcConv", channels_last_convolution},
    {"com.microsoft.FusedConv", fused_convolution},
    {"com.microsoft.FusedGemm", fused_gemm},
};

}  // namespace

Family fused_family() {
  return {"Fused ops of ONNX Runtime", kFusedOps};
}

}  // namespace runner::from_onnx
