#include <algorithm>
#include <array>

#include "ops/lowering/view.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// `heads * cosines + partners * sines`, and then some views. A head's partners are its halves, swapped, with the one
/// that then comes first negated.
struct Rotation {
  ValueId heads = 0, cosines = 0, sines = 0;
  std::vector<const Node*> views;  ///< Last first.
};

std::optional<std::array<ValueId, 2>> operands_of(const Rewriter& rewriter, ValueId x, ScalarOp op) {
  const ScalarCall call = rewriter.scalar_call(x);
  return call.op == op && std::ranges::min(call.operands) >= 0 ? std::optional(call.operands) : std::nullopt;
}

/// Whether `part` is `count` elements along an axis of `whole`, and all of the others.
bool is_slice(const Rewriter& rewriter, ValueId part, ValueId whole, int axis, Index start, Index count, Index step) {
  const Node* node = rewriter.made_by<Slice>(part);
  if (node == nullptr || node->inputs[0] != whole) return false;
  Shape shape = rewriter.shape(whole);
  shape[axis] = count;
  Slice wanted{std::vector<Index>(shape.size(), 0), std::vector<Index>(shape.size(), 1)};
  wanted.starts[axis] = start;
  wanted.steps[axis] = step;
  const auto& slice = std::get<Slice>(node->op);
  return rewriter.shape(part) == shape && slice.starts == wanted.starts && slice.steps == wanted.steps;
}

/// For heads of (2, half): whether `partners` is those reversed, times (-1, 1).
bool are_reversed_halves(const Rewriter& rewriter, ValueId partners, ValueId heads) {
  const int axis = static_cast<int>(rewriter.shape(heads).size()) - 2;
  const auto factors = operands_of(rewriter, partners, ScalarOp::Multiply);
  if (!factors || axis < 0 || rewriter.shape(heads)[axis] != 2) return false;
  const auto [reversed, signs] = *factors;
  const ConstantPtr& constant = rewriter.graph().constant(signs);
  return is_slice(rewriter, reversed, heads, axis, 1, 2, -1) && constant && rewriter.shape(signs)[axis] == 2 &&
         std::ranges::equal(constant->tensor().floats(), std::array{-1.0F, 1.0F});
}

/// For heads along the last axis: whether `partners` is the second half negated, and then the first.
bool are_joined_halves(const Rewriter& rewriter, ValueId partners, ValueId heads) {
  const Node* concat = rewriter.made_by<Concat>(partners);
  const Shape shape = rewriter.shape(heads);
  if (concat == nullptr || concat->inputs.size() != 2 || rewriter.shape(partners) != shape) return false;
  const int axis = static_cast<int>(shape.size()) - 1;
  const Index half = shape[axis] / 2;
  const ScalarCall negated = rewriter.scalar_call(concat->inputs[0]);
  return std::get<Concat>(concat->op).axis == axis && negated.op == ScalarOp::Negate &&
         is_slice(rewriter, negated.operands[0], heads, axis, half, half, 1) &&
         is_slice(rewriter, concat->inputs[1], heads, axis, 0, half, 1);
}

/// Whether each row that the views give is one whole head, whose halves can be loaded in fours.
bool keeps_heads(const Rewriter& rewriter, const Rotation& rotation, Index features) {
  const Shape shape = rewriter.shape(rotation.heads);
  std::optional<View> view = lay_out(shape, Storage::Fp32, row_major(shape.size()));
  for (auto node = rotation.views.rbegin(); view && node != rotation.views.rend(); ++node) {
    const auto* permute = std::get_if<Permute>(&(*node)->op);
    view = permute != nullptr ? view->permuted(permute->order) : view->reshaped(rewriter.shape((*node)->output));
  }
  return features % 8 == 0 && view && view->shape.back() == features && view->has_vectors(view->rank() - 1, features);
}

std::optional<Rotation> find_rotation(const Rewriter& rewriter, ValueId x) {
  constexpr std::size_t kMostViews = 8;
  std::vector<const Node*> views;
  for (; rewriter.made_by<Reshape, Permute>(x) != nullptr && views.size() < kMostViews; x = views.back()->inputs[0]) {
    views.push_back(rewriter.producer(x));
  }
  const auto terms = operands_of(rewriter, x, ScalarOp::Add);
  if (!terms) return std::nullopt;
  const auto straight = operands_of(rewriter, (*terms)[0], ScalarOp::Multiply);
  const auto across = operands_of(rewriter, (*terms)[1], ScalarOp::Multiply);
  const Shape shape = rewriter.shape(x);
  if (!straight || !across || rewriter.shape((*straight)[0]) != shape) return std::nullopt;
  const Rotation rotation{(*straight)[0], (*straight)[1], (*across)[1], std::move(views)};
  const ValueId partners = (*across)[0];
  const bool matches =
      (are_reversed_halves(rewriter, partners, rotation.heads) && keeps_heads(rewriter, rotation, 2 * shape.back())) ||
      (are_joined_halves(rewriter, partners, rotation.heads) && keeps_heads(rewriter, rotation, shape.back()));
  return matches ? std::optional(rotation) : std::nullopt;
}

std::optional<ValueId> fold_rotations_at(Rewriter& rewriter, const Node& node) {
  constexpr Index kMostNewKeys = 4;  // Every query turns them anew.
  if (!is_one_of<CachedAttention>(node.op) || rewriter.shape(node.inputs[1])[2] > kMostNewKeys) return std::nullopt;
  const std::array rotations{find_rotation(rewriter, node.inputs[0]), find_rotation(rewriter, node.inputs[1])};
  if (!rotations[0] || !rotations[1]) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  for (const int i : {0, 1}) {
    const auto& [heads, cosines, sines, views] = *rotations[i];
    inputs[i] = rewriter.repeat_views(views, heads);
    for (const ValueId table : {cosines, sines}) {
      inputs.push_back(rewriter.repeat_views(views, rewriter.add(Broadcast{}, {table}, rewriter.shape(heads))));
    }
  }
  return rewriter.add(node.op, std::move(inputs), rewriter.shape(node.output));
}

}  // namespace

void fold_rotations(Graph& graph, const Capabilities& device) {
  constexpr Index kTensors = 12;
  const auto has_cache = [](const Node& node) { return is_one_of<CachedAttention>(node.op); };
  if (kTensors + kImplicitBindings <= device.max_buffers && std::ranges::any_of(graph.nodes, has_cache)) {
    Rewriter::apply(graph, fold_rotations_at);
  }
}

}  // namespace runner
