#include "ops/lowering/blocks/chain.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {

bool can_share_kernel(const Graph& graph, std::initializer_list<const Node*> layers, Index own_inputs,
                      const Target& target) {
  std::size_t steps = 0;
  Index operands = 0;
  for (const Node* layer : layers) {
    if (is_integer(graph.dtype(layer->output))) return false;
    if (is_one_of<Convolution>(layer->op)) {
      const ConstantPtr& weights = graph.constant(layer->inputs[1]);
      if (!weights || (target.low_memory && weights->quantised() != nullptr)) return false;
    }
    const auto* elementwise = std::get_if<Elementwise>(&layer->op);
    steps += (elementwise != nullptr ? elementwise->expression : layer->epilogue.expression).size();
    operands += elementwise != nullptr ? std::ssize(layer->inputs) - 1 : std::ssize(layer->epilogue.operands);
  }
  return steps <= kMaxEpilogueSteps && operands <= room_for_operands(own_inputs, target.device);
}

void bind_three_results(Launch& launch, const Result& inner, const Result& middle, const Result& last) {
  launch.results(inner, middle.then(last));
  launch.set("MIDDLE_STEPS", std::ssize(middle.expression)).set("MIDDLE_OPERANDS", std::ssize(middle.views) - 1);
}

const Node* sole_reader_past_reshapes(const Graph& graph, const Uses& uses, ValueId& value,
                                      std::vector<const Node*>& reshapes) {
  for (; uses.sole_reader(value) >= 0; value = reshapes.back()->output) {
    const Node& node = graph.nodes[uses.sole_reader(value)];
    if (!is_one_of<Reshape>(node.op)) return &node;
    reshapes.push_back(&node);
  }
  return nullptr;
}

bool reads_only_as_input(const Node& node, ValueId value) {
  return node.inputs[0] == value && std::ranges::count(values_read(node), value) == 1;
}

bool treats_pixels_alike(const Graph& graph, const Node& layer) {
  return std::ranges::all_of(layer.epilogue.operands,
                             [&](ValueId x) { return graph.shape(x)[2] * graph.shape(x)[3] == 1; });
}

bool is_image_mean(const Graph& graph, const Node& node) {
  const auto* reduce = std::get_if<Reduce>(&node.op);
  if (reduce == nullptr || reduce->kind != Reduce::Kind::Mean) return false;
  const Shape& x = graph.shape(node.inputs[0]);
  return x.size() == 4 && graph.shape(node.output) == Shape{x[0], x[1], 1, 1};
}

bool is_compact(const Window& window) {
  constexpr Index kLongest = 16;
  return window.dilation == Pair{1, 1} && std::ranges::max(window.size) <= kLongest &&
         std::ranges::max(window.stride) <= kLongest;
}

bool is_plain_depthwise(const Graph& graph, const Node& node) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  return convolution != nullptr && convolution->groups == graph.shape(node.inputs[0])[1] &&
         convolution->groups == graph.shape(node.output)[1] && !convolution->transposed &&
         convolution->window.dilation == Pair{1, 1};
}

bool is_plain_max_pool(const Graph& graph, const Node& node) {
  const auto* pool = std::get_if<Pool>(&node.op);
  if (pool == nullptr || pool->kind != Pool::Kind::Max || is_integer(graph.dtype(node.inputs[0]))) return false;
  const Window& window = pool->window;
  const auto stays_on_input = [&](int i) {
    const Index last_start = (graph.shape(node.output)[2 + i] - 1) * window.stride[i] - window.pad[i];
    return window.pad[i] < window.size[i] && last_start < graph.shape(node.inputs[0])[2 + i];
  };
  return is_compact(window) && stays_on_input(0) && stays_on_input(1);
}

View as_vectors(Lowering& lowering, ValueId x) {
  const Storage storage = operand_storage(lowering.target());
  const View view = lowering.view(x).permuted(kChannelsLast);
  return view.storage == storage && view.has_vectors(3, 8) ? view : copied(lowering, view, storage, row_major(4));
}

View packed_taps(Lowering& lowering, const Node& depthwise) {
  const View w = lowering.view(depthwise.inputs[1]);
  const View taps = w.reshaped({w.shape[0], w.shape[2], w.shape[3]}).value().permuted({1, 2, 0});
  return pack_weights(lowering, taps, operand_storage(lowering.target()), w.shape[0]);
}

View packed_filters(Lowering& lowering, const Node& pointwise) {
  const View w = lowering.view(pointwise.inputs[1]);
  return pack_matrix(lowering, w.reshaped({w.shape[0], w.shape[1]}).value());
}

View packed_windows(Lowering& lowering, const Node& layer, Index span) {
  const View w = lowering.view(layer.inputs[1]).permuted(kChannelsLast);
  const View lines = pack_weights(lowering, w, operand_storage(lowering.target()), span);
  const Index depth = round_up(w.shape[1] * w.shape[2] * span, 8);
  return {lines.buffer, lines.storage, lines.offset, {w.shape[0], depth}, {depth, 1}};
}

}  // namespace runner
