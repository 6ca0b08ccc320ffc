// How values enter a graph, and which of them are computed on the host.
#include <algorithm>
#include <bit>
#include <limits>
#include <unordered_set>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/builder/host_cost.h"
#include "core/builder/validate.h"
#include "core/reference/reference.h"
#include "core/reference/scalar.h"

namespace runner {
namespace {

constexpr Index kTinyElements = 1024;             // Shape arithmetic, which may overdraw the allowance.
constexpr Index kOverdraft = Index{1} << 22;      // Enough for a shape on every step of the longest loop.
constexpr Index kSmallElements = Index{1} << 16;  // Folded even if it is made from much less.
constexpr Index kGrownElements = Index{1} << 24;  // The most that the host makes from much less, if asked.

void check_type(const TensorType& type) {
  require(std::ssize(type.shape) <= kMaxRank, "rank {} is past the limit of {}", type.shape.size(), kMaxRank);
  element_count(type.shape);
}

bool changes_nothing(const Op& op, std::span<const TensorType> inputs, const TensorType& output) {
  if (inputs.size() != 1 || inputs[0] != output) return false;
  if (const auto* permute = std::get_if<Permute>(&op)) return std::ranges::is_sorted(permute->order);
  if (const auto* slice = std::get_if<Slice>(&op)) {
    return std::ranges::all_of(slice->steps, [](Index step) { return step == 1; });
  }
  return is_one_of<Reshape, Broadcast, Concat, Pad, Reduce>(op);
}

/// Every element of a result that is made from no elements.
std::uint32_t result_of_nothing(const Op& op, DType dtype) {
  if (const auto* pad = std::get_if<Pad>(&op)) return pad->value_bits;
  const auto* reduce = std::get_if<Reduce>(&op);
  if (reduce == nullptr) return 0;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (reduce->kind) {
    case Reduce::Kind::Sum: return 0;
    case Reduce::Kind::Mean: return to_word(std::numeric_limits<double>::quiet_NaN(), dtype);
    case Reduce::Kind::Product: return to_word(1, dtype);
    case Reduce::Kind::Max: return to_word(-kInfinity, dtype);
    case Reduce::Kind::Min: return to_word(kInfinity, dtype);
  }
  return 0;
}

}  // namespace

void GraphBuilder::spend(Index elements) {
  require(elements <= left_.needed, "the tables and lists that the model computes are past the limit of {} elements",
          allowance_.needed);
  left_.needed -= elements;
}

ValueId GraphBuilder::add_value(Value value, Origin origin) {
  graph_.values.push_back(std::move(value));
  origins_.push_back(origin);
  return static_cast<ValueId>(graph_.values.size()) - 1;
}

ValueId GraphBuilder::add_node(Op op, std::vector<ValueId> inputs, TensorType output, Origin origin) {
  spend(std::ssize(layer_) / 4);
  origin.node = static_cast<int>(graph_.nodes.size());
  const ValueId result = add_value({std::move(output), nullptr}, origin);
  graph_.nodes.push_back({std::move(op), std::move(inputs), result, layer_, {}});
  return result;
}

ValueId GraphBuilder::input(TensorType type) {
  check_type(type);
  return graph_.inputs.emplace_back(add_value({std::move(type), nullptr}, {}));
}

ValueId GraphBuilder::constant(ConstantPtr values) {
  TensorType type = values->type();
  check_type(type);
  const Index count = element_count(type.shape);
  return add_value({std::move(type), std::move(values)}, {.known = true, .held = count});
}

ValueId GraphBuilder::constant(const Tensor& values) {
  return constant(std::make_shared<const Constant>(values));
}

ValueId GraphBuilder::scalar(double value, DType dtype) {
  const Tensor tensor({dtype, {}});
  tensor.words()[0] = to_word(value, dtype);
  return constant(tensor);
}

ValueId GraphBuilder::add(Op op, std::vector<ValueId> inputs, TensorType output) {
  check_type(output);
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const ValueId x : inputs) {
    require(x >= 0 && x < std::ssize(graph_.values), "there is no value {}", x);
    types.push_back(graph_.type(x));
  }
  validate(op, types, output);

  if (element_count(output.shape) == 0) return constant(Tensor(output));
  if (changes_nothing(op, types, output)) return inputs[0];
  if (std::ranges::any_of(types, [](const TensorType& type) { return element_count(type.shape) == 0; })) {
    return add_without_empty_inputs(std::move(op), std::move(inputs), std::move(output));
  }
  if (is_one_of<Reshape>(op) && graph_.constant(inputs[0])) {
    return add_value({std::move(output), graph_.constant(inputs[0])}, origins_[inputs[0]]);
  }
  return fold_or_add(std::move(op), std::move(inputs), std::move(output));
}

ValueId GraphBuilder::add_without_empty_inputs(Op op, std::vector<ValueId> inputs, TensorType output) {
  if (is_one_of<Overlay, Scatter>(op)) return inputs[0];
  if (is_one_of<Concat>(op)) {
    std::erase_if(inputs, [this](ValueId x) { return element_count(graph_.shape(x)) == 0; });
    return add(std::move(op), std::move(inputs), std::move(output));
  }
  const Tensor fill({output.dtype, {}});
  fill.words()[0] = result_of_nothing(op, output.dtype);
  return broadcast(constant(fill), output.shape);
}

ValueId GraphBuilder::fold_or_add(Op op, std::vector<ValueId> inputs, TensorType output) {
  const Index count = element_count(output.shape);
  const bool moves = only_moves(op);
  const bool broadcasts = is_one_of<Broadcast>(op);
  bool known = true;
  Index held = 0;
  for (const ValueId x : inputs) {
    known &= origins_[x].known;
    held += origins_[x].held;
  }
  const ValueId result = add_node(std::move(op), std::move(inputs), std::move(output), {});
  const Node& node = graph_.nodes.back();
  const bool grows = count > std::max(kSmallElements, 2 * held);
  if (!known || (grows && count > kGrownElements)) return result;
  const Index cost = host_cost(graph_, node);
  const Index overdraft = cost <= kTinyElements ? std::min(allowance_.folding, kOverdraft) : 0;
  if (cost > left_.folding + overdraft || cost > std::max(4 * count + held, kGrownElements)) return result;
  left_.folding -= cost;
  origins_[result].known = true;
  origins_[result].held = std::min(held, count);

  const bool quantised = moves && graph_.constant(node.inputs[0]) && graph_.constant(node.inputs[0])->quantised();
  if (grows || (moves && count > (broadcasts || quantised ? kTinyElements : kSmallElements))) return result;

  graph_.values[result].constant = std::make_shared<const Constant>(compute(node));
  origins_[result] = {.known = true, .held = count};
  graph_.nodes.pop_back();
  return result;
}

std::vector<int> GraphBuilder::nodes_behind(std::span<const ValueId> values,
                                            const std::unordered_map<ValueId, Tensor>& done) const {
  std::vector<int> nodes;
  std::unordered_set<ValueId> seen;
  std::vector<ValueId> pending(values.begin(), values.end());
  while (!pending.empty()) {
    const ValueId x = pending.back();
    pending.pop_back();
    const int node = origins_[x].node;
    if (node < 0 || done.contains(x) || !seen.insert(x).second) continue;
    nodes.push_back(node);
    pending.insert(pending.end(), graph_.nodes[node].inputs.begin(), graph_.nodes[node].inputs.end());
  }
  std::ranges::sort(nodes);
  return nodes;
}

Tensor GraphBuilder::compute(const Node& node) const {
  std::vector<Tensor> operands;
  operands.reserve(node.inputs.size());
  for (const ValueId x : node.inputs) operands.push_back(constant_value(x));
  return reference(node.op, operands, graph_.type(node.output));
}

Tensor GraphBuilder::constant_value(ValueId x) const {
  if (const ConstantPtr& stored = graph_.constant(x)) return stored->tensor().reshaped(graph_.shape(x));
  require(is_constant(x), "a {} tensor must be a constant, but is computed at run time", to_string(graph_.shape(x)));
  // In order, so that no node waits for another, however long the chain.
  for (const int index : nodes_behind({&x, 1}, computed_)) {
    computed_.emplace(graph_.nodes[index].output, compute(graph_.nodes[index]));
  }
  return computed_.at(x);
}

Graph GraphBuilder::finish(std::span<const ValueId> outputs) const {
  Graph graph;
  std::unordered_map<ValueId, ValueId> kept;
  const auto keep = [&](ValueId x) {
    const auto [entry, is_new] = kept.emplace(x, static_cast<ValueId>(graph.values.size()));
    if (is_new) graph.values.push_back(graph_.values[x]);
    return entry->second;
  };
  for (const ValueId x : graph_.inputs) graph.inputs.push_back(keep(x));
  for (const int index : nodes_behind(outputs, {})) {
    Node& node = graph.nodes.emplace_back(graph_.nodes[index]);
    for (ValueId& x : node.inputs) x = keep(x);
    node.output = keep(node.output);
  }
  for (const ValueId x : outputs) graph.outputs.push_back(keep(x));
  return graph;
}

}  // namespace runner
