#include "formats/common/activations.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/mnn/layouts.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

template <ScalarOp kOp>
void function(Layer& layer) {
  layer.emit(layer.graph.apply(kOp, {layer.input(0)}));
}

void relu(Layer& layer) {
  const float slope = layer.parameters_or_defaults<mnn::Relu>().slope();
  const Term x{layer.graph, layer.input(0)};
  layer.emit((slope == 0 ? x.apply(ScalarOp::Relu) : x.apply(ScalarOp::LeakyRelu, slope)).value);
}

void clip(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::Clip>();
  layer.emit(layer.graph.clamp(layer.input(0), parameters.low(), parameters.high()));
}

void prelu(Layer& layer) {
  const ValueId slopes = layer.floats(layer.parameters<mnn::PRelu>().slopes());
  layer.emit(layer.graph.apply(ScalarOp::LeakyRelu, {layer.input(0), per_channel(layer, slopes)}));
}

void elu(Layer& layer) {
  layer.emit(exponential_linear({layer.graph, layer.float_input(0)}, layer.parameters<mnn::Elu>().alpha()).value);
}

void selu(Layer& layer) {
  const auto& parameters = layer.parameters<mnn::Selu>();
  layer.emit((exponential_linear({layer.graph, layer.float_input(0)}, parameters.alpha()) * parameters.scale()).value);
}

void threshold(Layer& layer) {
  const Term x{layer.graph, layer.float_input(0)};
  layer.emit(x.number(layer.parameters<mnn::Elu>().alpha()).apply(ScalarOp::Less, x).apply(ScalarOp::ToFloat).value);
}

void softmax(Layer& layer) {
  layer.emit(layer.graph.softmax(layer.float_input(0), layer.parameters<mnn::Axis>().axis()));
}

void split_gelu(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = layer.has_input(1) ? graph.apply(ScalarOp::Add, {layer.input(0), layer.input(1)}) : layer.input(0);
  layer.emit(gate_halves({graph, x}).value);
}

constexpr Operator kActivationOps[] = {
    {OpType::ReLU, relu, "Also leaky."},
    {OpType::ReLU6, clip, "Any two bounds."},
    {OpType::PReLU, prelu},
    {OpType::ELU, elu},
    {OpType::Selu, selu},
    {OpType::Sigmoid, function<ScalarOp::Sigmoid>},
    {OpType::TanH, function<ScalarOp::Tanh>},
    {OpType::Threshold, threshold},
    {OpType::Softmax, softmax},
    {OpType::SplitGeLU, split_gelu},
};

}  // namespace

Family activation_family() {
  return {"Activations", kActivationOps};
}

}  // namespace runner::from_mnn
