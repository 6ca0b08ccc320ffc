#include "ops/lowering/needs.h"

#include <algorithm>

#include "core/graph/uses.h"

namespace runner {
namespace {

template <typename... Primitives>
bool is(const Node& node) {
  return (std::holds_alternative<Primitives>(node.op) || ...);
}

/// What lies downstream of a value.
struct Demand {
  bool product = false;    ///< A 16-bit product reads these very numbers.
  bool precision = false;  ///< They reach an output or an index with no product in between.
  bool other = false;      ///< Something that is not a product reads them.
  int vector_axis = -1;
};

int vector_axis_of_input(const Graph& graph, const Node& node, std::size_t position, int output_axis) {
  const Shape& shape = graph.shape(node.inputs[position]);
  const int last = static_cast<int>(shape.size()) - 1;
  if (is<Convolution>(node)) return 1;
  if (is<MatMul>(node)) return position == 0 ? last : last - 1;
  if (is<Attention>(node)) return position < 3 ? last : -1;
  if (output_axis < 0) return -1;
  if (is<Permute>(node)) return std::get<Permute>(node.op).order[output_axis];
  if (is<Reshape>(node)) return axis_before_reshape(shape, graph.shape(node.output), output_axis);
  return is<Elementwise, Slice, Concat, Pool, Resize>(node) && shape[output_axis] > 1 ? output_axis : -1;
}

std::vector<Demand> find_demands(const Graph& graph, std::span<const Width> widths) {
  std::vector<Demand> demands(graph.values.size());
  for (const ValueId output : graph.outputs) demands[output] = {.precision = true, .other = true};
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Demand after = demands[node->output];
    const bool precise = after.precision || graph.dtype(node->output) == DType::Int32;
    const bool moves = is_view(node->op) || is<Concat>(*node);
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      Demand& demand = demands[node->inputs[i]];
      if (is_product(*node) && i < 3) {
        (widths[node->output].computed ? demand.other : demand.product) = true;
      } else {
        demand.product |= moves && after.product;
        demand.other |= !is_view(node->op) || after.other;
        demand.precision |= precise;
      }
      if (demand.vector_axis < 0) demand.vector_axis = vector_axis_of_input(graph, *node, i, after.vector_axis);
    }
    for (const ValueId operand : node->epilogue.operands) {
      demands[operand].precision |= precise && !is_product(*node);
      demands[operand].other = true;
    }
  }
  return demands;
}

/// Products round what they read, so the host can do it for them.
bool is_uploaded_in_half(const TensorType& type, const Demand& demand, const Target& target) {
  constexpr Index kWorthRounding = 4096;
  return target.half_inputs && target.precision == Precision::Fp16 && !is_integer(type.dtype) && demand.product &&
         !demand.other && element_count(type.shape) >= kWorthRounding;
}

}  // namespace

int axis_before_reshape(const Shape& input, const Shape& output, int axis) {
  const Strides input_strides = row_major_strides(input);
  const Index stride = row_major_strides(output)[axis];
  for (int i = 0; i < std::ssize(input); ++i) {
    if (input[i] == output[axis] && input_strides[i] == stride) return i;
  }
  return -1;
}

bool is_product(const Node& node) {
  return is<Convolution, MatMul, Attention>(node);
}

std::span<const ValueId> float_factors(const Graph& graph, const Node& node) {
  if (!is_product(node) || is_integer(graph.dtype(node.inputs[0]))) return {};
  return std::span(node.inputs).first(std::min<std::size_t>(node.inputs.size(), 3));
}

Storage operand_storage(const Target& target, bool integers) {
  if (integers) return target.device.narrow_storage ? Storage::Int8 : Storage::Int32;
  if (target.precision == Precision::Fp32) return Storage::Fp32;
  return target.precision == Precision::Fp16 ? Storage::Fp16 : Storage::Bf16;
}

std::vector<Need> find_needs(const Graph& graph, const Target& target, std::span<const Width> widths) {
  const std::vector<Demand> demands = find_demands(graph, widths);
  std::vector<Need> needs(graph.values.size());
  for (const ValueId input : std::span(graph.inputs).first(graph.inputs.size() - graph.resident_inputs.size())) {
    if (!widths[input].stored && is_uploaded_in_half(graph.type(input), demands[input], target)) {
      needs[input].storage = Storage::Fp16;
    }
  }
  std::vector<bool> rounded(graph.values.size());  // Already carries a product's rounding.
  for (const Node& node : graph.nodes) {
    const ValueId value = node.output;
    const Demand& demand = demands[value];
    Need& need = needs[value];
    need.fp32_product = widths[value].computed && !float_factors(graph, node).empty();
    rounded[value] = (is_product(node) && !need.fp32_product) ||
                     std::ranges::any_of(values_read(node), [&](ValueId v) { return rounded[v]; });
    need.vector_axis = demand.vector_axis;
    if (is_integer(graph.dtype(value))) {
      need.storage = graph.dtype(value) == DType::Int8 ? operand_storage(target, true) : Storage::Int32;
    } else if (!widths[value].stored &&
               (demand.precision ? demand.product && rounded[value] : demand.product || rounded[value])) {
      need.storage = operand_storage(target);
    }
  }
  for (ValueId value = 0; target.precision != Precision::Fp32 && value < std::ssize(needs); ++value) {
    needs[value].is_narrowed =
        !is_integer(graph.dtype(value)) && (needs[value].storage != Storage::Fp32 || demands[value].product);
  }
  return needs;
}

}  // namespace runner
