#include "core/builder/host_cost.h"

#include <algorithm>

#include "core/graph/describe.h"

namespace runner {
namespace {

/// Steps of an inner loop that take about as long as making one element.
constexpr double kStepsPerElement = 16;

double inner_steps(const Graph& graph, const Node& node) {
  const auto elements = [&](ValueId x) { return static_cast<double>(element_count(graph.shape(x))); };
  const double results = elements(node.output);
  if (const auto* convolution = std::get_if<Convolution>(&node.op); convolution != nullptr && convolution->transposed) {
    return 2 * results * elements(node.inputs[1]) / static_cast<double>(graph.shape(node.output)[1]);
  }
  if (const auto* align = std::get_if<RoiAlign>(&node.op)) {
    return results * 16 * std::max<double>(elements(node.inputs[0]), align->samples * align->samples);
  }
  return is_one_of<Pool, RoiPool, Resample>(node.op) ? results * elements(node.inputs[0]) : flop_count(graph, node);
}

}  // namespace

Index host_cost(const Graph& graph, const Node& node) {
  Index cost = element_count(graph.shape(node.output));
  if (only_moves(node.op)) return cost;
  for (const ValueId x : node.inputs) cost = std::max(cost, element_count(graph.shape(x)));
  return std::max(cost, static_cast<Index>(std::min(inner_steps(graph, node) / kStepsPerElement, 0x1p50)));
}

}  // namespace runner
