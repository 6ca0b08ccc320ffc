#include <algorithm>

#include "ops/lowering/windows/window.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/rewriter.h"

// Resizing mixes only pixels, and a 1x1 convolution only channels, so either may go first. And a convolution of a
// concatenation is the sum of its parts' convolutions.
namespace runner {
namespace {

/// Some of a convolution's input: values, and which of its channels they are.
struct InputShare {
  std::vector<ValueId> parts;
  std::vector<Index> channels;
};

/// The node that enlarges `part`, if projecting first saves more work than a dispatch costs, and adds no traffic.
const Node* costly_enlargement(const Rewriter& rewriter, ValueId part, Index outputs, const Capabilities& device) {
  constexpr double kProductsInADispatch = 2e6;  // What one compute unit does in that time.
  const Node* resize = rewriter.made_by<Resize>(part);
  if (resize == nullptr || !rewriter.is_private(part)) return nullptr;
  const Shape small = rewriter.shape(resize->inputs[0]), large = rewriter.shape(part);
  const double saved = static_cast<double>(element_count(large) - element_count(small)) * static_cast<double>(outputs);
  const bool pays = outputs <= large[1] && element_count(large) >= 2 * element_count(small) &&
                    saved >= kProductsInADispatch * device.compute_units;
  return pays ? resize : nullptr;
}

ConstantPtr weights_of_channels(const Constant& weights, const Shape& w, std::span<const Index> channels) {
  const std::span<const float> all = weights.tensor().floats();
  std::vector<float> kept;
  kept.reserve(w[0] * channels.size());
  for (Index output = 0; output < w[0]; ++output) {
    for (const Index channel : channels) kept.push_back(all[output * w[1] + channel]);
  }
  return std::make_shared<Constant>(Tensor::of_floats({w[0], std::ssize(channels), 1, 1}, kept));
}

ValueId project_share(Rewriter& rewriter, const Node& convolution, const InputShare& share) {
  const ConstantPtr weights = rewriter.graph().constant(convolution.inputs[1]);
  const Shape w = rewriter.shape(convolution.inputs[1]);
  const Digest key = Hasher().add(weights->digest(), w, share.channels).finish();
  const ValueId filters = rewriter.derive(key, [&] { return weights_of_channels(*weights, w, share.channels); });
  Shape shape = rewriter.shape(share.parts[0]);
  shape[1] = std::ssize(share.channels);
  const ValueId x = share.parts.size() > 1 ? rewriter.add(Concat{1}, share.parts, shape) : share.parts[0];
  shape[1] = w[0];
  return rewriter.add(convolution.op, {x, filters}, shape);
}

std::vector<ValueId> parts_along_channels(const Rewriter& rewriter, ValueId x) {
  const Node* concat = rewriter.made_by<Concat>(x);
  const bool splits = concat != nullptr && rewriter.is_private(x) && std::get<Concat>(concat->op).axis == 1;
  return splits ? concat->inputs : std::vector{x};
}

std::optional<ValueId> project_before_enlarging_at(Rewriter& rewriter, const Node& node, const Capabilities& device) {
  if (!is_pointwise(rewriter.graph(), node)) return std::nullopt;
  const ConstantPtr weights = rewriter.graph().constant(node.inputs[1]);
  if (!weights || weights->quantised() != nullptr) return std::nullopt;
  const Shape y = rewriter.shape(node.output);

  InputShare rest;
  std::vector<std::pair<const Node*, InputShare>> enlarged;
  Index channel = 0;
  for (const ValueId part : parts_along_channels(rewriter, node.inputs[0])) {
    const Node* resize = costly_enlargement(rewriter, part, y[1], device);
    InputShare& share = resize != nullptr ? enlarged.emplace_back(resize, InputShare{}).second : rest;
    share.parts.push_back(resize != nullptr ? resize->inputs[0] : part);
    for (const Index end = channel + rewriter.shape(part)[1]; channel < end; ++channel)
      share.channels.push_back(channel);
  }
  if (enlarged.empty()) return std::nullopt;

  const Elementwise add{{{ScalarOp::Input}, {.op = ScalarOp::Input, .a = 1}, {.op = ScalarOp::Add, .b = 1}}};
  std::optional<ValueId> sum;
  if (!rest.parts.empty()) sum = project_share(rewriter, node, rest);
  for (const auto& [resize, share] : enlarged) {
    ValueId term = project_share(rewriter, node, share);
    const bool broadcasts = sum && rewriter.shape(term) == Shape{y[0], y[1], 1, 1};
    if (!broadcasts) term = rewriter.add(resize->op, {term}, y);
    sum = sum ? rewriter.add(add, {*sum, term}, y) : term;
  }
  return sum;
}

}  // namespace

void project_before_enlarging(Graph& graph, const Capabilities& device) {
  Rewriter::apply(
      graph, [&](Rewriter& rewriter, const Node& node) { return project_before_enlarging_at(rewriter, node, device); });
}

}  // namespace runner
