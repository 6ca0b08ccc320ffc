#include "core/graph/describe.h"

#include "core/base/format.h"

namespace runner {
namespace {

constexpr auto kPrimitiveNames = std::to_array<std::string_view>(
    {"Reshape", "Broadcast",   "Permute",     "Slice",    "Strided",   "Concat",          "Pad",
     "Overlay", "Elementwise", "Convolution", "MatMul",   "Attention", "CachedAttention", "Pool",
     "Resize",  "Reduce",      "ArgReduce",   "Softmax",  "Normalize", "CumSum",          "TopK",
     "Gather",  "Scatter",     "GridSample",  "RoiAlign", "RoiPool",   "Resample",        "Recurrence"});
static_assert(kPrimitiveNames.size() == std::variant_size_v<AnyPrimitive>);

/// Digests a primitive's attributes. One that has attributes but no overload doesn't compile.
struct AttributeHasher {
  Hasher& hasher;

  template <typename Empty>
    requires std::is_empty_v<Empty>
  void operator()(const Empty&) {}
  void operator()(const Expression& expression) {
    hasher.add(expression.size());
    for (const Step& step : expression) hasher.add(step.op, step.on_integers, step.a, step.b, step.c, step.bits);
  }
  void operator()(const Permute& op) { hasher.add(op.order); }
  void operator()(const Slice& op) { hasher.add(op.starts, op.steps); }
  void operator()(const Strided& op) { hasher.add(op.offset, op.strides); }
  void operator()(const Concat& op) { hasher.add(op.axis); }
  void operator()(const Pad& op) { hasher.add(op.before, op.value_bits); }
  void operator()(const Overlay& op) { (*this)(op.where); }
  void operator()(const Elementwise& op) { (*this)(op.expression); }
  void operator()(const Convolution& op) { hasher.add(op.window, op.groups, op.transposed, op.pad_value); }
  void operator()(const Attention& op) { hasher.add(op.scale); }
  void operator()(const CachedAttention& op) { hasher.add(op.scale); }
  void operator()(const Recurrence& op) {
    (*this)(op.cell);
    hasher.add(op.states);
  }
  void operator()(const Pool& op) { hasher.add(op.kind, op.window, op.count_from, op.count_to); }
  void operator()(const Resize& op) { hasher.add(op.filter, op.step, op.offset); }
  void operator()(const Reduce& op) { hasher.add(op.kind); }
  void operator()(const ArgReduce& op) { hasher.add(op.axis, op.largest); }
  void operator()(const Softmax& op) { hasher.add(op.axis); }
  void operator()(const Normalize& op) { hasher.add(op.first_axis, op.end_axis, op.epsilon, op.subtract_mean); }
  void operator()(const CumSum& op) { hasher.add(op.axis, op.exclusive, op.reverse); }
  void operator()(const TopK& op) { hasher.add(op.axis, op.largest); }
  void operator()(const Gather& op) { hasher.add(op.axis); }
  void operator()(const Scatter& op) { hasher.add(op.kind); }
  void operator()(const GridSample& op) { hasher.add(op.nearest, op.padding, op.align_corners); }
  void operator()(const RoiAlign& op) { hasher.add(op.kind, op.scale, op.samples, op.aligned); }
  void operator()(const RoiPool& op) { hasher.add(op.scale); }
  void operator()(const Resample& op) { hasher.add(op.filter, op.color, op.border); }
};

std::string spell(const Graph& graph, const std::vector<ValueId>& values) {
  std::string text;
  for (const ValueId x : values) {
    text += format("{}{}{}:{}{}", text.empty() ? "" : ", ", graph.constant(x) ? '#' : '%', x, to_string(graph.shape(x)),
                   is_integer(graph.dtype(x)) ? format(" {}", to_string(graph.dtype(x))) : "");
  }
  return text;
}

std::string spell(const Expression& expression) {
  std::string text;
  for (const Step& step : expression) {
    if (operand_count(step.op) > 0) text += format(" {}", to_string(step.op));
  }
  return text;
}

}  // namespace

std::string_view primitive_name(const Op& op) {
  return kPrimitiveNames[op.index()];
}

Digest fingerprint(const Graph& graph) {
  Hasher hasher;
  hasher.add(graph.inputs, graph.outputs, graph.values.size());
  for (const Value& value : graph.values) {
    hasher.add(value.type.dtype, value.type.shape, value.constant ? value.constant->digest() : Digest{});
  }
  AttributeHasher attributes{hasher};
  for (const Node& node : graph.nodes) {
    hasher.add(node.op.index(), node.inputs, node.output, node.epilogue.operands);
    std::visit(attributes, node.op);
    attributes(node.epilogue.expression);
  }
  return hasher.finish();
}

double flop_count(const Graph& graph, const Node& node) {
  const auto elements = [&](ValueId x) { return static_cast<double>(element_count(graph.shape(x))); };
  const auto input = [&](int position) -> const Shape& { return graph.shape(node.inputs[position]); };
  if (const auto* convolution = std::get_if<Convolution>(&node.op)) {
    const double filter_size = elements(node.inputs[1]) / static_cast<double>(input(1)[0]);
    return 2 * filter_size * elements(convolution->transposed ? node.inputs[0] : node.output);
  }
  if (std::holds_alternative<MatMul>(node.op)) return 2 * elements(node.output) * static_cast<double>(input(0).back());
  if (std::holds_alternative<Attention>(node.op)) {
    return 2 * (elements(node.inputs[0]) + elements(node.output)) * static_cast<double>(input(1)[2]);
  }
  if (std::holds_alternative<Recurrence>(node.op)) {
    return 2 * elements(node.inputs[0]) * elements(node.output) / static_cast<double>(graph.shape(node.output)[2]);
  }
  return 0;
}

std::string to_string(const Graph& graph) {
  std::string text = format("inputs {}\n", spell(graph, graph.inputs));
  for (const Node& node : graph.nodes) {
    text += format("{} = {}({})", spell(graph, {node.output}), primitive_name(node.op), spell(graph, node.inputs));
    if (const auto* elementwise = std::get_if<Elementwise>(&node.op)) text += spell(elementwise->expression);
    if (!node.epilogue.expression.empty()) {
      text += format(" then{} ({})", spell(node.epilogue.expression), spell(graph, node.epilogue.operands));
    }
    text += node.name.empty() ? "\n" : format("  // {}\n", node.name);
  }
  return text + format("outputs {}\n", spell(graph, graph.outputs));
}

}  // namespace runner
