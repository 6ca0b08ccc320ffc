#include "ops/passes/patterns/branch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ops/precision/precision.h"

namespace runner {
namespace {

template <typename T>
void append(std::vector<T>& whole, std::span<const T> part) {
  whole.insert(whole.end(), part.begin(), part.end());
}

bool encoded_alike(const Constant& a, const Constant& b) {
  const QuantisedValues* first = a.quantised();
  const QuantisedValues* second = b.quantised();
  if (first == nullptr || second == nullptr) return first == second;
  return first->bits == second->bits && first->group_size == second->group_size &&
         first->offsets.size() == second->offsets.size();
}

/// The parts' values end to end. Floats are not copied, since every new input size joins them anew.
Constant::Encoding join(const std::vector<ConstantPtr>& parts) {
  if (const QuantisedValues* first = parts[0]->quantised()) {
    QuantisedValues whole{.bits = first->bits, .group_size = first->group_size};
    for (const ConstantPtr& part : parts) {
      append<std::int8_t>(whole.codes, part->quantised()->codes);
      append<float>(whole.scales, part->quantised()->scales);
      append<float>(whole.offsets, part->quantised()->offsets);
    }
    return whole;
  }
  const auto read = [parts, each = element_count(parts[0]->type().shape)](Index first, std::span<float> values) {
    while (!values.empty()) {
      const Index count = std::min(each - first % each, std::ssize(values));
      parts[first / each]->read(first % each, values.first(count));
      values = values.subspan(count);
      first += count;
    }
  };
  return DerivedFloats{parts, Hasher().add(std::string_view("joined")).finish(), true, read};
}

/// The input that an element-wise node finishes, or -1.
ValueId finished_input(const Graph& graph, const Node& node, int channel_axis) {
  const Shape& shape = graph.shape(node.output);
  ValueId found = -1;
  for (const ValueId x : node.inputs) {
    if (is_integer(graph.dtype(x))) return -1;
    if (graph.constant(x)) {
      if (graph.shape(x)[channel_axis] != shape[channel_axis] || element_count(graph.shape(x)) != shape[channel_axis])
        return -1;
    } else {
      if (found >= 0 || graph.shape(x) != shape) return -1;
      found = x;
    }
  }
  return found;
}

/// Whether the nodes' inputs from `first` on are alike constants, or else both computed.
bool have_alike_constants(const Graph& graph, const Node& a, const Node& b, std::size_t first) {
  return std::ranges::equal(
      std::span(a.inputs).subspan(first), std::span(b.inputs).subspan(first), [&](ValueId x, ValueId y) {
        if (!graph.constant(x) || !graph.constant(y)) return graph.constant(x) == graph.constant(y);
        return graph.type(x) == graph.type(y) && encoded_alike(*graph.constant(x), *graph.constant(y));
      });
}

}  // namespace

std::optional<Branch> branch_to(const Rewriter& rewriter, ValueId x, int channel_axis) {
  const Graph& graph = rewriter.graph();
  Branch branch;
  while (rewriter.producer(x) != nullptr && rewriter.is_private(x) && !is_integer(graph.dtype(x))) {
    const Node* node = rewriter.producer(x);
    if (!is_one_of<Elementwise>(node->op)) {
      branch.kernel = node;
      std::ranges::reverse(branch.finish);
      return branch;
    }
    branch.finish.push_back(node);
    x = finished_input(graph, *node, channel_axis);
  }
  return std::nullopt;
}

ValueId repeat_branch(Rewriter& rewriter, const Branch& branch, ValueId source, const Shape& shape) {
  const auto repeat = [&](const Node& node, ValueId old_input) {
    std::vector<ValueId> inputs = node.inputs;
    *std::ranges::find(inputs, old_input) = source;
    rewriter.set_layer(node.name);
    source = rewriter.add(node.op, std::move(inputs), shape);
    return node.output;
  };
  ValueId previous = repeat(*branch.kernel, branch.source());
  for (const Node* node : branch.finish) previous = repeat(*node, previous);
  return source;
}

bool are_of_one_scale(const Constant& a, const Constant& b) {
  constexpr float kMostRatio = 256;
  const float first = a.magnitudes().root_mean_square, second = b.magnitudes().root_mean_square;
  return first <= kMostRatio * second && second <= kMostRatio * first &&
         (first < kLeastTypicalWeight) == (second < kLeastTypicalWeight);
}

bool are_alike(const Rewriter& rewriter, const Branch& a, const Branch& b) {
  const Graph& graph = rewriter.graph();
  const auto* first = std::get_if<Convolution>(&a.kernel->op);
  const auto* second = std::get_if<Convolution>(&b.kernel->op);
  return first != nullptr && second != nullptr && first->window == second->window && first->groups == second->groups &&
         first->transposed == second->transposed && graph.shape(a.kernel->output) == graph.shape(b.kernel->output) &&
         graph.constant(a.kernel->inputs[1]) && have_alike_constants(graph, *a.kernel, *b.kernel, 1) &&
         are_of_one_scale(*graph.constant(a.kernel->inputs[1]), *graph.constant(b.kernel->inputs[1])) &&
         std::ranges::equal(a.finish, b.finish, [&](const Node* x, const Node* y) {
           return std::get<Elementwise>(x->op).expression == std::get<Elementwise>(y->op).expression &&
                  have_alike_constants(graph, *x, *y, 0);
         });
}

ValueId merge_branches(Rewriter& rewriter, std::span<const Branch> branches, ValueId source, Index groups) {
  Graph& graph = rewriter.graph();
  const auto widened = [&](ValueId x, int axis) {
    Shape shape = graph.shape(x);
    shape[axis] *= std::ssize(branches);
    return shape;
  };
  const auto joined = [&](int axis, const auto& constant_of) {
    std::vector<ConstantPtr> parts;
    for (const Branch& branch : branches) parts.push_back(graph.constant(constant_of(branch)));
    const TensorType type{DType::Float32, widened(constant_of(branches[0]), axis)};
    Hasher key;
    for (const ConstantPtr& part : parts) key.add(std::bit_cast<std::uintptr_t>(part.get()));
    return rewriter.derive(key.add(type.shape).finish(),
                           [&] { return std::make_shared<const Constant>(type, join(parts)); });
  };

  const Branch& first = branches[0];
  const Shape shape = widened(first.kernel->output, 1);
  Convolution convolution = std::get<Convolution>(first.kernel->op);
  convolution.groups = groups;
  rewriter.set_layer(first.kernel->name);
  ValueId y =
      rewriter.add(convolution, {source, joined(0, [](const Branch& b) { return b.kernel->inputs[1]; })}, shape);
  for (std::size_t step = 0; step < first.finish.size(); ++step) {
    std::vector<ValueId> inputs = first.finish[step]->inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = graph.constant(inputs[i]) ? joined(1, [&](const Branch& b) { return b.finish[step]->inputs[i]; }) : y;
    }
    y = rewriter.add(first.finish[step]->op, std::move(inputs), shape);
  }
  return y;
}

}  // namespace runner
