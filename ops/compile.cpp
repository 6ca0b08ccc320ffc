#include "ops/compile.h"

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/graph/describe.h"
#include "ops/lowering/blocks/blocks.h"
#include "ops/lowering/general.h"
#include "ops/lowering/primitives.h"
#include "ops/lowering/recurrence/recurrence.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/patterns.h"
#include "ops/passes/recurrence/roll.h"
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

/// The host writes no resident input, and gets an empty tensor for each resident output.
void bind_residents(Program& program, const Graph& graph, std::size_t first_output) {
  const std::size_t first_input = graph.inputs.size() - graph.resident_inputs.size();
  for (std::size_t i = 0; i < graph.resident_inputs.size(); ++i) {
    program.buffers[program.inputs[first_input + i]].resident = graph.resident_inputs[i];
  }
  program.inputs.resize(first_input);
  program.input_types.resize(first_input);
  for (std::size_t i = 0; i < graph.resident_outputs.size(); ++i) {
    program.buffers[program.outputs[first_output + i]].resident = graph.resident_outputs[i];
    program.output_types[first_output + i].shape = {0};
  }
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
  const std::size_t first_resident_output = graph.outputs.size() - graph.resident_outputs.size();
  remove_dead_nodes(graph);
  if (target.fuse) {
    roll_recurrences(graph, [&](const RecurrenceSize& size) { return can_run_recurrence(size, target.device); });
    fold_rotations(graph, target.device);  // The patterns would take a rotation's concatenation apart.
    recognise_patterns(graph);
  }
  if (target.int8_activations) quantise_activations(graph, target);
  if (target.fuse && !target.low_memory) fold_strides(graph, target);
  if (target.fuse) merge_summed_products(graph, target);
  if (target.fuse && !target.low_memory) project_before_enlarging(graph, target.device);
  expand_pads(graph);
  expand_attention(graph, [&](const Node& node) { return !can_fuse_attention(graph, node, target); });
  if (target.fuse) {
    inline_widenings(graph, target.device);
    inline_input_scalings(graph, target.device);
    fuse_elementwise(graph, target.device);
    fuse_gates(graph, target.device);
    if (!target.low_memory) fold_upsampling(graph);
  }

  digest_large_constants(graph, target);
  Precisions precisions = plan_precision(graph, target, caution);
  Lowering lowering(graph, target, std::move(precisions.needs));
  Blocks blocks(lowering);
  for (const Node& node : graph.nodes) {
    lowering.start(node);
    naming_errors(node.name, [&] {
      if (blocks.lower(node)) return;
      lowering.allow_alternatives(node);
      lower_node(lowering, node);
    });
  }
  Program program = lowering.finish();
  program.precision = std::move(precisions.plan);
  bind_residents(program, graph, first_resident_output);
  return program;
}

}  // namespace runner
