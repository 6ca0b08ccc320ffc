#include "formats/onnx/ops/activations.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "formats/common/activations.h"
#include "formats/onnx/operators.h"

namespace runner::from_onnx {
namespace {

template <ScalarOp op>
Term plain(const Term& x, float /*alpha*/, float /*beta*/) {
  return x.apply(op);
}

Term swish(const Term& x, float alpha, float /*beta*/) {
  return alpha == 1 ? x.apply(ScalarOp::Silu) : x * (x * alpha).apply(ScalarOp::Sigmoid);
}

Term clip(const Term& x, float low, float high) {
  return {x.graph, x.graph.clamp(x.value, low, high)};
}

Term shrink(const Term& x, float threshold, float bias) {
  const Term beyond = x.number(threshold).apply(ScalarOp::Less, x.apply(ScalarOp::Abs));
  return beyond.select(x - x.apply(ScalarOp::Sign) * bias, x.number(0));
}

constexpr float kFloatMax = std::numeric_limits<float>::max();

constexpr Activation kActivations[] = {
    {"Relu", plain<ScalarOp::Relu>},
    {"Sigmoid", plain<ScalarOp::Sigmoid>},
    {"Tanh", plain<ScalarOp::Tanh>},
    {"Softplus", plain<ScalarOp::Softplus>},
    {"HardSwish", plain<ScalarOp::HardSwish>},
    {"Softsign", [](const Term& x, float, float) { return x / (x.apply(ScalarOp::Abs) + 1); }},
    {"Mish", [](const Term& x, float, float) { return x * x.apply(ScalarOp::Softplus).apply(ScalarOp::Tanh); }},
    {"LeakyRelu", [](const Term& x, float a, float) { return x.apply(ScalarOp::LeakyRelu, a); }, {"alpha"}, {0.01F}},
    {"Elu", [](const Term& x, float a, float) { return exponential_linear(x, a); }, {"alpha"}, {1}},
    {"Celu", [](const Term& x, float a, float) { return exponential_linear(x / a, 1) * a; }, {"alpha"}, {1}},
    {"Selu",
     [](const Term& x, float a, float b) { return exponential_linear(x, a) * b; },
     {"alpha", "gamma"},
     {1.6732632F, 1.050701F}},
    {"HardSigmoid",
     [](const Term& x, float a, float b) { return clip(x * a + b, 0, 1); },
     {"alpha", "beta"},
     {0.2F, 0.5F}},
    {"ThresholdedRelu",
     [](const Term& x, float a, float) { return x.number(a).apply(ScalarOp::Less, x).select(x, x.number(0)); },
     {"alpha"},
     {1}},
    {"Shrink", shrink, {"lambd", "bias"}, {0.5F, 0}},
    {"Swish", swish, {"alpha"}, {1}},
    {"QuickGelu", swish, {"alpha"}, {1.702F}},
    {"Clip", clip, {"min", "max"}, {-kFloatMax, kFloatMax}},
    {"Affine", [](const Term& x, float a, float b) { return x * a + b; }, {"alpha", "beta"}, {1, 0}},
    {"ScaledTanh",
     [](const Term& x, float a, float b) { return (x * b).apply(ScalarOp::Tanh) * a; },
     {"alpha", "beta"},
     {1, 1}},
};

Term activated(const Layer& layer, std::string_view name) {
  const Activation& activation = activation_named(name);
  const auto parameter = [&](int index) {
    return activation.attributes[index].empty()
               ? 0
               : layer.number(activation.attributes[index], activation.defaults[index]);
  };
  return activation.function(layer.term(0), parameter(0), parameter(1));
}

/// Quantised ops have "QLinear" before their activation's name.
void activation(Layer& layer) {
  constexpr std::string_view kQuantised = "QLinear";
  layer.emit(activated(layer, layer.node.type.substr(layer.node.type.starts_with(kQuantised) ? kQuantised.size() : 0)));
}

void clip_to_bounds(Layer& layer) {
  ValueId y = layer.input(0);
  const auto bound = [&](ScalarOp op, std::string_view attribute, int input) {
    if (layer.has_input(input)) y = layer.graph.apply(op, {y, layer.graph.reshape(layer.input(input), {})});
    if (layer.has(attribute)) y = layer.graph.apply_scalar(op, y, layer.number(attribute));
  };
  bound(ScalarOp::Maximum, "min", 1);
  bound(ScalarOp::Minimum, "max", 2);
  layer.emit(y);
}

void parametric_relu(Layer& layer) {
  layer.emit(layer.term(0).apply(ScalarOp::LeakyRelu, layer.term(1)));
}

Term gelu_of(const Layer& layer) {
  return layer.term(0).apply(layer.choice("approximate", {"none", "tanh"}) == 0 ? ScalarOp::Gelu : ScalarOp::GeluTanh);
}

void gelu(Layer& layer) {
  layer.emit(gelu_of(layer));
}

void gated_gelu(Layer& layer) {
  layer.emit(gelu_of(layer) * layer.term(1));
}

void gated_swish(Layer& layer) {
  layer.emit(activated(layer, "Swish") * layer.term(1));
}

constexpr Operator kActivationOps[] = {
    {"Relu", activation},
    {"Sigmoid", activation},
    {"Tanh", activation},
    {"Softplus", activation},
    {"Softsign", activation},
    {"HardSwish", activation},
    {"HardSigmoid", activation},
    {"Mish", activation},
    {"LeakyRelu", activation},
    {"Elu", activation},
    {"Celu", activation},
    {"Selu", activation},
    {"ThresholdedRelu", activation},
    {"Shrink", activation},
    {"Swish", activation},
    {"Clip", clip_to_bounds},
    {"PRelu", parametric_relu},
    {"Gelu", gelu},
    {"GeGLU", gated_gelu},
    {"SwiGLU", gated_swish},
    {"com.microsoft.Gelu", gelu},
    {"com.microsoft.QuickGelu", activation},
};

}  // namespace

const Activation& activation_named(std::string_view name) {
  const auto matches = [&](const Activation& row) {
    return row.name.size() == name.size() && lower_case(row.name) == lower_case(name);
  };
  const auto* found = std::ranges::find_if(kActivations, matches);
  if (found == std::end(kActivations))
    fail(Fault::Unsupported, "the activation '{}' is not supported", name.substr(0, 100));
  return *found;
}

Family activation_family() {
  return {"Activations", kActivationOps};
}

}  // namespace runner::from_onnx
