#include <bit>
#include <cmath>
#include <limits>

#include "core/graph/uses.h"
#include "ops/lowering/windows/window.h"
#include "ops/passes/formula.h"
#include "ops/passes/passes.h"

namespace runner {
namespace {

bool multiplies_two_inputs(const Node& node) {
  const auto* elementwise = std::get_if<Elementwise>(&node.op);
  if (elementwise == nullptr || node.inputs.size() != 2 || elementwise->expression.size() != 3) return false;
  const Step& last = elementwise->expression.back();
  return last.op == ScalarOp::Multiply && !last.on_integers && last.a != last.b;
}

/// Whether the node ends in a sigmoid or a hard one. The kernel multiplies by its gate in fp16, past the overflow
/// guard, so a gate must be unable to enlarge anything.
bool gives_fractions(const Node& node) {
  struct Range {
    float low = -std::numeric_limits<float>::infinity(), high = std::numeric_limits<float>::infinity();
  };
  std::vector<Range> ranges;
  for (const Step& step : formula_of(node).expression) {
    const Range a = operand_count(step.op) > 0 ? ranges[step.a] : Range{};
    const Range b = operand_count(step.op) > 1 ? ranges[step.b] : Range{};
    const bool scaled = b.low == b.high && b.low > 0;
    Range range;
    if (step.op == ScalarOp::Constant) range = {std::bit_cast<float>(step.bits), std::bit_cast<float>(step.bits)};
    if (step.op == ScalarOp::Sigmoid) range = {0, 1};
    if (step.op == ScalarOp::Relu) range.low = 0;
    if (step.op == ScalarOp::Maximum) range = {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (step.op == ScalarOp::Minimum) range = {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (step.op == ScalarOp::Multiply && scaled) range = {a.low * b.low, a.high * b.low};
    if (step.op == ScalarOp::Divide && scaled) range = {a.low / b.low, a.high / b.low};
    ranges.push_back(step.on_integers ? Range{} : range);
  }
  return ranges.back().low >= 0 && ranges.back().high <= 1.0001F;
}

}  // namespace

void fuse_gates(Graph& graph, const Capabilities& device) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (!is_pointwise(graph, node) || graph.shape(node.inputs[0])[1] <= 4) continue;
    if (room_for_operands(graph, node, device) <= std::ssize(node.epilogue.operands)) continue;
    const ValueId gated = node.inputs[0];
    if (uses.producer[gated] < 0 || uses.sole_reader(gated) < 0) continue;
    const Node& product = graph.nodes[uses.producer[gated]];
    if (!multiplies_two_inputs(product)) continue;
    for (const int side : {0, 1}) {
      const ValueId x = product.inputs[side];
      const ValueId gate = product.inputs[1 - side];
      int source = uses.producer[gate];
      while (source >= 0 && is_view(graph.nodes[source].op)) source = uses.producer[graph.nodes[source].inputs[0]];
      if (graph.shape(x) == graph.shape(gated) && source >= 0 && gives_fractions(graph.nodes[source])) {
        node.inputs = {x, node.inputs[1], gate};
        break;
      }
    }
  }
  remove_dead_nodes(graph);
}

}  // namespace runner
