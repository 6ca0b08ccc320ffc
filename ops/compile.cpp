#include "ops/compile.h"

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/graph/describe.h"
#include "ops/lowering/blocks/blocks.h"
#include "ops/lowering/general.h"
#include "ops/lowering/primitives.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/precision/precision.h"

namespace runner {
namespace {

/// Weights are known by their digests, and a model's worth is best read on all cores.
void digest_large_constants(const Graph& graph, const Target& target) {
  constexpr Index kWorthAThread = Index{1} << 17;
  std::vector<const Constant*> large;
  for (const Value& value : graph.values) {
    if (value.constant && element_count(value.type.shape) >= kWorthAThread) large.push_back(value.constant.get());
  }
  parallel_for(large.size(), [&](std::size_t i) {
    large[i]->digest();
    if (target.precision != Precision::Fp32) large[i]->magnitudes();
  });
}

void lower_node(Lowering& lowering, const Node& node) {
  std::visit(
      [&](const auto& primitive) {
        if constexpr (requires { lower(lowering, node, primitive); }) {
          lower(lowering, node, primitive);
        } else {
          fail(Fault::Internal, "no kernel for {}", primitive_name(node.op));
        }
      },
      node.op);
}

}  // namespace

Program compile(Graph graph, const Target& target, const Caution& caution) {
  remove_dead_nodes(graph);
  if (target.fuse) recognise_patterns(graph);
  if (target.int8_activations) quantise_activations(graph);
  if (target.fuse && !target.low_memory) fold_strides(graph, target);
  expand_pads(graph);
  expand_attention(graph, [&](const Node& node) { return !can_fuse_attention(graph, node, target); });
  if (target.fuse) {
    inline_widenings(graph);
    inline_input_scalings(graph);
    fuse_elementwise(graph);
    fuse_gates(graph);
  }

  digest_large_constants(graph, target);
  Precisions precisions = plan_precision(graph, target, caution);
  Blocks blocks(graph, target, precisions.needs);
  Lowering lowering(graph, target, std::move(precisions.needs));
  for (const Node& node : graph.nodes) {
    lowering.start(node);
    naming_errors(node.name, [&] {
      if (!blocks.lower(lowering, node)) lower_node(lowering, node);
    });
  }
  Program program = lowering.finish();
  program.precision = std::move(precisions.plan);
  return program;
}

}  // namespace runner
