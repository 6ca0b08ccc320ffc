#include "core/base/arithmetic.h"
#include "ops/passes/passes.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// Regrouping the picture takes a dispatch, which pays only if a large product would gather each element many times.
bool is_worth_folding(const Window& window, const Shape& w, const Shape& y, const Target& target) {
  constexpr Index kFewChannels = 4, kTileColumns = 128, kManyTimes = 4;
  constexpr double kLargeProduct = 1e9;
  const Index taps = w[2] * w[3], block = window.stride[0] * window.stride[1];
  return w[1] <= kFewChannels && block > 1 && w[2] >= window.stride[0] && w[3] >= window.stride[1] &&
         taps * divide_up(w[0], kTileColumns) >= kManyTimes * block &&
         (target.fold_all_strides ||
          static_cast<double>(element_count(y)) * static_cast<double>(taps * w[1]) >= kLargeProduct);
}

/// The window over blocks that covers `window`'s taps.
Window over_blocks(const Window& window) {
  Window folded;
  for (const int i : {0, 1}) {
    folded.pad[i] = divide_up(window.pad[i], window.stride[i]);
    folded.size[i] = divide_up(window.size[i] + folded.pad[i] * window.stride[i] - window.pad[i], window.stride[i]);
  }
  return folded;
}

/// Each filter's taps as (place in a block, block). Those that the original window lacks are zero.
template <typename Number>
std::vector<Number> folded_filters(std::span<const Number> filters, const Window& window) {
  const Window folded = over_blocks(window);
  const auto [down, across] = window.stride;
  const Index taps = window.size[0] * window.size[1], blocks = folded.size[0] * folded.size[1];
  std::vector<Number> moved(std::ssize(filters) / taps * down * across * blocks);
  for (Index i = 0; i < std::ssize(filters); ++i) {
    const Index y = i % taps / window.size[1] + folded.pad[0] * down - window.pad[0];
    const Index x = i % window.size[1] + folded.pad[1] * across - window.pad[1];
    const Index channel = (i / taps * down + y % down) * across + x % across;
    moved[channel * blocks + y / down * folded.size[1] + x / across] = filters[i];
  }
  return moved;
}

ConstantPtr folded_weights(const Constant& weights, const Window& window, const Shape& shape) {
  if (!is_integer(weights.type().dtype)) {
    return std::make_shared<Constant>(
        Tensor::of_floats(shape, folded_filters<float>(weights.tensor().floats(), window)));
  }
  const std::vector<std::int32_t> codes = folded_filters<std::int32_t>(weights.tensor().ints(), window);
  return std::make_shared<Constant>(TensorType{DType::Int8, shape},
                                    QuantisedValues{.codes = {codes.begin(), codes.end()}});
}

std::optional<ValueId> rewrite(Rewriter& rewriter, const Node& node, const Target& target) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  if (convolution == nullptr || convolution->transposed || convolution->groups != 1) return std::nullopt;
  Graph& graph = rewriter.graph();
  const ConstantPtr weights = graph.constant(node.inputs[1]);
  const Window& window = convolution->window;
  const Shape x = graph.shape(node.inputs[0]), w = graph.shape(node.inputs[1]), y = graph.shape(node.output);
  const auto [down, across] = window.stride;
  if (!weights || window.dilation != Pair{1, 1} || window.pad[0] < 0 || window.pad[1] < 0 || x[2] % down != 0 ||
      x[3] % across != 0 || !is_worth_folding(window, w, y, target)) {
    return std::nullopt;
  }

  const Convolution folded{.window = over_blocks(window), .pad_value = convolution->pad_value};
  const Index channels = x[1] * down * across, height = x[2] / down, width = x[3] / across;
  const ValueId split = rewriter.reshape(node.inputs[0], {x[0], x[1], height, down, width, across});
  const ValueId blocks = rewriter.reshape(rewriter.permute(split, {0, 1, 3, 5, 2, 4}), {x[0], channels, height, width});
  const Digest key = Hasher().add(weights->digest(), w, down, across, window.pad[0], window.pad[1]).finish();
  const ValueId filters = rewriter.derive(key, [&] {
    return folded_weights(*weights, window, {w[0], channels, folded.window.size[0], folded.window.size[1]});
  });
  const ValueId result = rewriter.add(folded, {blocks, filters}, y);
  graph.values[result].type = graph.type(node.output);
  return result;
}

}  // namespace

void fold_strides(Graph& graph, const Target& target) {
  Rewriter::apply(graph, [&](Rewriter& rewriter, const Node& node) { return rewrite(rewriter, node, target); });
}

}  // namespace runner
