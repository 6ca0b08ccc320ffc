#include "formats/onnx/ops/products.h"

#include <utility>

#include "formats/common/linear_algebra.h"
#include "formats/common/products.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/arithmetic.h"
#include "formats/onnx/ops/coding.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

bool is_weight_matrix(const Layer& layer, const Operand& operand) {
  const ValueId value = layer.tracer.value_of(operand);
  const Graph& graph = layer.graph.graph();
  return graph.constant(value) && graph.shape(value).size() == 2 && element_count(graph.shape(value)) > 0 &&
         !is_integer(graph.dtype(value));
}

void matrix_product(Layer& layer) {
  layer.outputs.push_back(multiply_matrices(layer, layer.operand(0), layer.operand(1)));
}

void general_product(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  layer.shape(1, 2);
  const float alpha = layer.number("alpha", 1), beta = layer.number("beta", 1);
  const auto scaled = [&](ValueId x, float factor) {
    return factor == 1 ? x : graph.apply(ScalarOp::Multiply, {x, graph.scalar(factor)});
  };
  const Operand a = layer.flag("transA") && layer.rank(0) > 1 ? Operand{transpose(graph, layer.input(0)), layer.type(0)}
                                                              : layer.operand(0);
  Operand y;
  if (is_weight_matrix(layer, layer.operand(1))) {
    y = project(layer, a, {layer.operand(1), !layer.flag("transB")});
  } else {
    y = multiply_matrices(layer, a, {layer.flag("transB") ? transpose(graph, layer.input(1)) : layer.input(1)});
  }
  if (alpha != 1) y = {scaled(y.value, alpha), y.type};
  if (layer.has_input(2) && beta != 0) y = with_addend(layer, y, scaled(layer.input(2), beta));
  if (is_integer(held_as(y.type))) return layer.emit(y.value);
  layer.outputs.push_back(y);
}

void fused_product(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const auto operand = [&](int index, std::string_view swaps, std::string_view moves_batch) {
    if (layer.rank(index) < 2 || (!layer.flag(swaps) && !layer.flag(moves_batch))) return layer.operand(index);
    const ValueId x = layer.flag(moves_batch) ? move_axis(graph, layer.input(index), 0, -2) : layer.input(index);
    if (!layer.flag(swaps)) return Operand{x, layer.type(index)};
    return Operand{layer.rank(index) == 2 ? transposed_weights(layer, x) : transpose(graph, x), layer.type(index)};
  };
  const Operand a = operand(0, "transA", "transBatchA");
  const Term y{graph, multiply_matrices(layer, a, operand(1, "transB", "transBatchB")).value};
  layer.emit(layer.number("alpha", 1) == 1 ? y : y * layer.number("alpha"));
}

/// Every row goes through every group's weights, which reads each once, and then picks its results.
void grouped_product(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  layer.shape(0, 2);
  layer.shape(1, 3);
  const Shape picks = layer.shape(2, 2);
  ValueId all = matrix_product_of(graph, layer.input(0),
                                  layer.flag("transB") ? transpose(graph, layer.input(1)) : layer.input(1));
  if (layer.has_input(3)) all = graph.apply(ScalarOp::Add, {all, insert_axis(graph, layer.input(3), 1)});
  const ValueId groups =
      graph.broadcast(insert_axis(graph, layer.indices(2).value, 2), {picks[0], picks[1], graph.shape(all).back()});
  layer.emit(graph.take_along(move_axis(graph, all, 0, 1), groups, 1));
}

void einstein_sum(Layer& layer) {
  std::vector<ValueId> operands(layer.input_count());
  for (int index = 0; index < layer.input_count(); ++index) operands[index] = layer.input(index);
  layer.emit(einsum(layer.graph, layer.text("equation"), operands));
}

void matrix_determinant(Layer& layer) {
  layer.emit(determinant(layer.graph, layer.input(0)));
}

constexpr Operator kMatrixOps[] = {
    {"MatMul", matrix_product},
    {"Gemm", general_product},
    {"Einsum", einstein_sum},
    {"GroupedMatMul", grouped_product, "Computes every group for every row."},
    {"Det", matrix_determinant, "Up to 512 rows."},
    {"com.microsoft.FusedMatMul", fused_product},
};

}  // namespace

ValueId transposed_weights(const Layer& layer, ValueId matrix) {
  GraphBuilder& graph = layer.graph;
  if (!is_weight_matrix(layer, {matrix})) return transpose(graph, matrix);
  const ConstantPtr source = graph.graph().constant(matrix);
  const Shape shape = graph.shape(matrix);
  const auto make = [&] { return transposed_matrix(source, shape[0]); };
  const ValueId result = layer.tracer.file.constants.keeps(source)
                             ? layer.tracer.weights(source.get(), shape[0], 0, make)
                             : graph.constant(make());
  return graph.reshape(result, {shape[1], shape[0]});
}

ValueId convolve(const Layer& layer, const Operand& x, const Shape& image, const Weights& weights,
                 const ConvolutionPlan& plan, std::optional<ValueId> bias) {
  GraphBuilder& graph = layer.graph;
  std::optional<ValueId> y, filters;
  if (!plan.convolution.transposed) {
    y = convolve_coded(layer, x, image, weights, plan, bias);
    if (y) return *y;
    filters = coded_weights(layer, weights);
  }
  if (!filters) {
    filters = graph.cast(layer.tracer.value_of(weights.operand), DType::Float32);
    if (weights.by_columns) filters = transposed_weights(layer, *filters);
  }
  const ValueId pixels = graph.reshape(graph.cast(layer.tracer.value_of(x), DType::Float32), image);
  y = graph.convolution(pixels, graph.reshape(*filters, plan.weight_shape), plan.convolution, plan.output_size);
  return bias ? graph.apply(ScalarOp::Add, {*y, along_axis(graph, *bias, 1, 4)}) : *y;
}

Operand project(const Layer& layer, const Operand& x, const Weights& weights, std::optional<ValueId> bias) {
  GraphBuilder& graph = layer.graph;
  Shape shape = graph.shape(layer.tracer.value_of(x));
  const Shape matrix = graph.shape(layer.tracer.value_of(weights.operand));
  if (matrix.size() != 2 || shape.empty() || shape.back() != matrix[weights.by_columns ? 0 : 1]) {
    fail(Fault::BadInput, "its input of shape {} doesn't suit weights of shape {}", to_string(shape),
         to_string(matrix));
  }
  const Index depth = std::exchange(shape.back(), 1), count = element_count(shape);
  shape.back() = matrix[weights.by_columns ? 1 : 0];
  const ValueId rows =
      convolve(layer, x, {count, depth, 1, 1}, weights, {{}, {1, 1}, {shape.back(), depth, 1, 1}}, bias);
  return {.value = graph.reshape(rows, shape), .type = x.type, .rows = rows};
}

Operand multiply_matrices(const Layer& layer, const Operand& a, const Operand& b) {
  GraphBuilder& graph = layer.graph;
  if (is_weight_matrix(layer, b) && !is_integer(held_as(a.type))) return project(layer, a, {b, true});
  const auto product = [&](ValueId left, ValueId right) { return matrix_product_of(graph, left, right); };
  const ValueId left = layer.tracer.value_of(a);
  return {graph.cast(with_vectors_as_matrices(graph, left, layer.tracer.value_of(b), product), held_as(a.type)),
          a.type};
}

Family matrix_family() {
  return {"Matrix products", kMatrixOps};
}

}  // namespace runner::from_onnx
