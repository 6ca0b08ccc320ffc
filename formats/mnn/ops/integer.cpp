#include "formats/mnn/ops/integer.h"

#include <algorithm>
#include <cmath>

#include "formats/mnn/layouts.h"

namespace runner::from_mnn {
namespace {

std::optional<Grid> annotated_grid(const Scope& scope, const List<int>* tensors, int index) {
  const int tensor = index < size_of(tensors) ? tensors->Get(index) : -1;
  const mnn::Annotation* annotation = tensor >= 0 ? scope.annotations[tensor] : nullptr;
  if (annotation == nullptr) return std::nullopt;
  const mnn::ElementType type = annotation->element_type();
  if (type != mnn::ElementType::Int8 && type != mnn::ElementType::Unknown) return std::nullopt;
  require(std::isfinite(annotation->scale()) && std::isfinite(annotation->zero()),
          "tensor '{}' has a scale or a zero point that is not finite", scope.tensor_names[tensor]);
  return Grid{annotation->scale(), annotation->zero(), annotation->low(), annotation->high()};
}

}  // namespace

std::optional<Grid> input_grid(const Layer& layer, int index) {
  return annotated_grid(layer.scope, layer.op.inputs(), index);
}

std::optional<Grid> output_grid(const Layer& layer, int index) {
  return annotated_grid(layer.scope, layer.op.outputs(), index);
}

ValueId input_codes(const Layer& layer, int index) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = layer.input(index);
  if (graph.dtype(x) == DType::Int8) return x;
  if (layer.operand(index).codes >= 0) return layer.operand(index).codes;
  if (graph.dtype(x) == DType::UInt8) return graph.cast(graph.apply_scalar(ScalarOp::Subtract, x, 128), DType::Int8);
  const std::optional<Grid> grid = input_grid(layer, index);
  require(grid.has_value(), "input {} is {}, not 8-bit", index, to_string(graph.dtype(x)));
  return quantise(graph, x, *grid);
}

std::vector<Operand> import_with(const Layer& layer, void (*import)(Layer&), const std::vector<Operand>& operands) {
  Layer twin(layer.tracer, layer.scope, layer.op, operands);
  import(twin);
  return std::move(twin.outputs);
}

ValueId image_codes(const Layer& layer) {
  const Operand codes{input_codes(layer, 0), layer.layout(0)};
  return image_input(Layer(layer.tracer, layer.scope, layer.op, {&codes, 1}), 0);
}

ValueId convolve_codes(const Layer& layer, const mnn::ConvolutionGeometry& geometry, const IntegerFilters& filters,
                       const Grid& from, const std::optional<Grid>& to) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = image_codes(layer);
  const ConvolutionPlan plan =
      plan_convolution(geometry, graph.shape(x), std::ssize(filters.codes->quantised()->codes));
  Int8Formula formula(graph);
  const Real y = convolve_in_integers(formula, x, filters, plan, from, to);

  const bool rectifies = geometry.relu() || geometry.relu6();
  if (!to)
    return like_image_input(layer, formula.floats(geometry.relu6() ? y.clamp(0, 6)
                                                  : rectifies      ? y.apply(ScalarOp::Relu)
                                                                   : y));
  // MNN leaves ReLU6's upper bound to the grid's range.
  Grid range = *to;
  if (rectifies) range.low = std::max(range.low, range.zero);
  return like_image_input(layer, formula.lifted_codes(y, range));
}

ValueId pool_codes(const Layer& layer, PoolGeometry geometry, double bias, const Grid& range) {
  GraphBuilder& graph = layer.graph;
  const ValueId x = image_codes(layer);
  geometry.counts_padding = false;
  const PoolPlan plan = plan_pool(geometry, graph.shape(x));
  if (geometry.kind == Pool::Kind::Max) {
    ValueId largest = apply_pool(graph, x, plan);
    if (range.low > -128 || range.high < 127)
      largest = quantise(graph, largest, {.low = range.low, .high = range.high});
    return like_image_input(layer, largest);
  }
  const ValueId numbers = graph.cast(x, DType::Float32);
  const bool global = geometry.size == Pair{graph.shape(x)[2], graph.shape(x)[3]} &&
                      plan.pool.window.pad == Pair{0, 0} && plan.output_size == Pair{1, 1};
  const ValueId mean = global ? graph.reduce(numbers, Reduce::Kind::Mean, {2, 3}) : apply_pool(graph, numbers, plan);
  constexpr double kSlack = 1e-4;  // Keeps a whole mean whole, however the device divides.
  Int8Formula formula(graph);
  return like_image_input(layer, formula.codes((formula.input(mean) + (bias + kSlack)).apply(ScalarOp::Floor), range));
}

}  // namespace runner::from_mnn
