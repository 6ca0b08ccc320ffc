// Ops that make a tensor out of the file, or out of a few numbers.
#include <algorithm>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "formats/common/indexing.h"
#include "formats/common/linear_algebra.h"
#include "formats/mnn/operators.h"

namespace runner::from_mnn {
namespace {

void input(Layer& /*layer*/) {
  fail(Fault::Internal, "inputs are bound before a trace, and never scheduled");
}

void constant(Layer& layer) {
  const auto& blob = layer.parameters<mnn::Blob>();
  layer.emit(layer.blob(blob), blob.layout());
}

void fill(Layer& layer) {
  const ValueId value = layer.graph.reshape(layer.input(1), {});
  layer.emit(layer.graph.broadcast(value, layer.input_integers(0)), layer.layout(1));
}

void zeros_like(Layer& layer) {
  layer.emit(filled(layer.graph, {layer.graph.dtype(layer.input(0)), layer.shape(0)}));
}

void range(Layer& layer) {
  const double start = layer.input_number(0), limit = layer.input_number(1), step = layer.input_number(2);
  layer.emit(arithmetic_range(layer.graph, start, limit, step, is_integer(layer.graph.dtype(layer.input(0)))));
}

void linear_space(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Index count = layer.input_integer(2);
  const Term start{graph, graph.reshape(layer.float_input(0), {})},
      stop{graph, graph.reshape(layer.float_input(1), {})};
  const Term share{graph, generate(graph, {DType::Float32, {count}}, [&](Index i) {
                     return static_cast<double>(i) / static_cast<double>(std::max<Index>(count - 1, 1));
                   })};
  layer.emit((start + (stop - start) * share).value);
}

void one_hot(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const int axis = layer.parameters_or_defaults<mnn::OneHot>().axis();
  const Term chosen = is_chosen({graph, graph.cast(layer.input(0), DType::Int32)}, layer.input_integer(1), axis);
  layer.emit(
      chosen.select({graph, graph.reshape(layer.input(2), {})}, {graph, graph.reshape(layer.input(3), {})}).value);
}

void eye_like(Layer& layer) {
  const TensorType type{layer.graph.dtype(layer.input(0)), layer.shape(0)};
  layer.emit(identity_matrix(layer.graph, type, layer.has_input(1) ? layer.input_integer(1) : 0));
}

void random_numbers(Layer& layer) {
  const auto& parameters = layer.parameters_or_defaults<mnn::Random>();
  const auto draw = layer.op.type() == OpType::RandomNormal ? &RandomSource::normal : &RandomSource::uniform;
  const ValueId values = (layer.tracer.random.*draw)(layer.graph, layer.name(), layer.input_integers(0),
                                                     parameters.low_or_mean(), parameters.high_or_deviation());
  // ONNX draws only floats, and the converter copies its number for their type without translating it.
  const bool from_onnx = layer.file.net.framework() == mnn::Framework::ONNX;
  layer.emit(from_onnx ? values : layer.graph.cast(values, dtype_of(parameters.element_type())));
}

constexpr Operator kSourceOps[] = {
    {OpType::Input, input, "float32, int32, int8 and uint8. Wider types are held in 32 bits, as MNN holds them."},
    {OpType::Const, constant},
    {OpType::TrainableParam, constant},
    {OpType::Fill, fill},
    {OpType::ZerosLike, zeros_like},
    {OpType::Range, range},
    {OpType::LinSpace, linear_space},
    {OpType::OneHot, one_hot},
    {OpType::EyeLike, eye_like},
    {OpType::RandomUniform, random_numbers, "See [random numbers](#random-numbers)."},
    {OpType::RandomNormal, random_numbers},
};

}  // namespace

Family source_family() {
  return {"Inputs and constants", kSourceOps};
}

}  // namespace runner::from_mnn
