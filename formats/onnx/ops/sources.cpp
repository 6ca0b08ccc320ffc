// Ops that make tensors from a few numbers.
#include <algorithm>

#include "formats/common/indexing.h"
#include "formats/common/linear_algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

Operand stored_operand(const Attribute& attribute) {
  require(attribute.tensor != nullptr, "its value is not a tensor");
  return {.type = type_of(attribute.tensor->type_code), .stored = attribute.tensor};
}

void constant(Layer& layer) {
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (const Attribute* value = layer.find(name)) return layer.outputs.push_back(stored_operand(*value));
  }
  GraphBuilder& graph = layer.graph;
  if (layer.has("value_float")) return layer.emit(graph.scalar(layer.number("value_float")), ElementType::Float32);
  if (layer.has("value_int"))
    return layer.emit(graph.scalar(layer.integer("value_int"), DType::Int32), ElementType::Int64);
  if (layer.has("value_ints"))
    return layer.emit(integer_vector(graph, layer.integers("value_ints")), ElementType::Int64);
  const Attribute* list = layer.find("value_floats");
  require(list != nullptr, "it has no value");
  layer.emit(generate(graph, {DType::Float32, {std::ssize(list->numbers)}}, [&](Index i) { return list->numbers[i]; }),
             ElementType::Float32);
}

std::string unsupported_constant(const FileNode& node) {
  return node.find("value_string") != nullptr || node.find("value_strings") != nullptr ? "strings" : "";
}

void constant_of_shape(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Attribute* stated = layer.find("value");
  const Operand fill = stated != nullptr ? stored_operand(*stated) : Operand{graph.scalar(0)};
  layer.emit(graph.broadcast(graph.reshape(layer.tracer.value_of(fill), {}), layer.input_integers(0)), fill.type);
}

void shape_of(Layer& layer) {
  const Shape shape = layer.shape(0);
  const auto bound = [&](std::string_view name, Index otherwise) {
    const Index position = layer.integer(name, otherwise);
    return shape.begin() +
           std::clamp<Index>(position < 0 ? position + std::ssize(shape) : position, 0, std::ssize(shape));
  };
  const auto first = bound("start", 0);
  layer.emit(integer_vector(layer.graph, {first, std::max(first, bound("end", kMaxRank))}), ElementType::Int64);
}

void size_of(Layer& layer) {
  layer.emit(layer.graph.scalar(element_count(layer.shape(0)), DType::Int32), ElementType::Int64);
}

void range(Layer& layer) {
  const double start = layer.input_number(0), limit = layer.input_number(1), step = layer.input_number(2);
  layer.emit(arithmetic_range(layer.graph, start, limit, step, is_integer(held_as(layer.type(0)))));
}

void eye_like(Layer& layer) {
  const ElementType type = layer.stated_type("dtype", layer.type(0));
  layer.emit(identity_matrix(layer.graph, {held_as(type), layer.shape(0, 2)}, layer.integer("k", 0)), type);
}

template <bool normal>
void random_numbers(Layer& layer) {
  const bool like = layer.has_input(0);
  const Shape shape = like ? layer.shape(0) : layer.integers("shape");
  RandomSource& source = layer.tracer.random;
  const ValueId y =
      normal ? source.normal(layer.graph, layer.name(), shape, layer.number("mean", 0), layer.number("scale", 1))
             : source.uniform(layer.graph, layer.name(), shape, layer.number("low", 0), layer.number("high", 1));
  layer.emit(y, layer.stated_type("dtype", like ? layer.type(0) : ElementType::Float32));
}

constexpr std::string_view kSeeded = "The same numbers in every run, from the run's seed.";

constexpr Operator kSourceOps[] = {
    {"Constant", constant, "", unsupported_constant},
    {"ConstantOfShape", constant_of_shape},
    {"Shape", shape_of},
    {"Size", size_of},
    {"Range", range},
    {"EyeLike", eye_like},
    {"RandomNormal", random_numbers<true>, kSeeded},
    {"RandomNormalLike", random_numbers<true>, kSeeded},
    {"RandomUniform", random_numbers<false>, kSeeded},
    {"RandomUniformLike", random_numbers<false>, kSeeded},
};

}  // namespace

Family source_family() {
  return {"Constants and shapes", kSourceOps};
}

}  // namespace runner::from_onnx
