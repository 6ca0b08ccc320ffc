#include "runtime/engine/size_history.h"

#include <algorithm>

namespace runner {
namespace {

/// Sizes may change a graph's nodes, but hardly the layers at its two ends.
Digest identity_of(const Graph& graph) {
  Hasher hasher;
  if (!graph.nodes.empty())
    hasher.add(std::string_view(graph.nodes.front().name), std::string_view(graph.nodes.back().name));
  return hasher.add(graph.inputs.size()).finish();
}

Digest item_size_of(const Graph& graph, Index items) {
  // A picture counts as the tensor that it is resampled to, however many bytes it has.
  std::vector<ValueId> tensors = graph.inputs;
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<Resample>(node.op)) continue;
    for (const ValueId input : node.inputs) std::erase(tensors, input);
    tensors.push_back(node.output);
  }
  Hasher hasher;
  for (const ValueId tensor : tensors) {
    Shape shape = graph.shape(tensor);
    if (!shape.empty() && shape[0] % items == 0) shape[0] /= items;
    hasher.add(shape);
  }
  return hasher.finish();
}

}  // namespace

bool SizeHistory::is_new_size(const Graph& graph, Index items) {
  const Digest size = item_size_of(graph, items);
  const std::scoped_lock lock(mutex_);
  return first_sizes_.try_emplace(identity_of(graph), size).first->second != size;
}

}  // namespace runner
