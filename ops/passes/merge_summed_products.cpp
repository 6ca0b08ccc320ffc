#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/patterns/branch.h"

namespace runner {
namespace {

/// A 1x1 convolution with plain weights, and perhaps a bias.
struct Term {
  const Node* product = nullptr;
  const Node* bias = nullptr;
};

std::optional<Term> term_behind(const Rewriter& rewriter, ValueId x) {
  const std::optional<Branch> branch = branch_to(rewriter, x, 1);
  if (!branch || branch->finish.size() > 1) return std::nullopt;
  const Term term{branch->kernel, branch->finish.empty() ? nullptr : branch->finish[0]};
  const auto* convolution = std::get_if<Convolution>(&term.product->op);
  if (convolution == nullptr || convolution->groups != 1 || convolution->transposed ||
      convolution->window != Window{.stride = convolution->window.stride}) {
    return std::nullopt;
  }
  const ConstantPtr& weights = rewriter.graph().constant(term.product->inputs[1]);
  const Shape in = rewriter.shape(branch->source()), out = rewriter.shape(x);
  const Pair& stride = convolution->window.stride;
  const bool is_plain = weights && weights->quantised() == nullptr && in[1] % 8 == 0 && in[1] > 0 &&
                        (out[2] - 1) * stride[0] < in[2] && (out[3] - 1) * stride[1] < in[3];
  if (term.bias != nullptr) {
    const ScalarCall call = rewriter.scalar_call(x);
    if (call.op != ScalarOp::Add || std::ranges::count(call.operands, term.product->output) != 1) return std::nullopt;
  }
  return is_plain ? std::optional(term) : std::nullopt;
}

/// Whether the value's kernel can write it straight into a concatenation.
bool can_be_placed(const Rewriter& rewriter, ValueId x) {
  const auto joins = [&](int reader) { return is_one_of<Concat>(rewriter.nodes()[reader].op); };
  return rewriter.made_by<Convolution, Elementwise, Pool>(x) != nullptr &&
         std::ranges::none_of(rewriter.readers(x), joins);
}

/// Each filter is the first's, then the second's.
ConstantPtr side_by_side(const ConstantPtr& first, const ConstantPtr& second, const Shape& shape) {
  const Index depth = shape[1], first_depth = element_count(first->type().shape) / shape[0];
  const auto read = [=](Index start, std::span<float> values) {
    while (!values.empty()) {
      const Index filter = start / depth, channel = start % depth;
      const bool is_first = channel < first_depth;
      const Index count = std::min((is_first ? first_depth : depth) - channel, std::ssize(values));
      const Index from = is_first ? filter * first_depth + channel : start - (filter + 1) * first_depth;
      (is_first ? first : second)->read(from, values.first(count));
      values = values.subspan(count);
      start += count;
    }
  };
  const Digest recipe = Hasher().add(std::string_view("side by side"), shape).finish();
  return std::make_shared<const Constant>(TensorType{DType::Float32, shape},
                                          DerivedFloats{{first, second}, recipe, true, read});
}

/// The pixels that the term reads.
ValueId add_pixels(Rewriter& rewriter, const Term& term) {
  const ValueId x = term.product->inputs[0];
  const Pair& stride = std::get<Convolution>(term.product->op).window.stride;
  Shape shape = rewriter.shape(term.product->output);
  shape[1] = rewriter.shape(x)[1];
  return shape == rewriter.shape(x) ? x : rewriter.add(Slice{{0, 0, 0, 0}, {1, 1, stride[0], stride[1]}}, {x}, shape);
}

std::optional<ValueId> merge_summed_products_at(Rewriter& rewriter, const Node& node, const Target& target) {
  // A smaller term is computed beside other layers, and stays in the cache.
  constexpr Index kLeastResultsForAUnit = 1 << 14;
  const Shape y = rewriter.shape(node.output);
  if (y.size() != 4 || element_count(y) < kLeastResultsForAUnit * target.device.compute_units) return std::nullopt;
  const ScalarCall sum = rewriter.scalar_call(node.output);
  const auto [left, right] = sum.operands;
  if (sum.op != ScalarOp::Add || left < 0 || right < 0 || left == right || rewriter.shape(left) != y ||
      rewriter.shape(right) != y) {
    return std::nullopt;
  }
  const std::optional<Term> a = term_behind(rewriter, left), b = term_behind(rewriter, right);
  if (!a || !b || a->product->inputs[0] == b->product->inputs[0] || !can_be_placed(rewriter, a->product->inputs[0]) ||
      !can_be_placed(rewriter, b->product->inputs[0])) {
    return std::nullopt;
  }
  const ConstantPtr first = rewriter.graph().constant(a->product->inputs[1]);
  const ConstantPtr second = rewriter.graph().constant(b->product->inputs[1]);
  if (!are_of_one_scale(*first, *second)) return std::nullopt;

  const Index depth = rewriter.shape(a->product->inputs[0])[1] + rewriter.shape(b->product->inputs[0])[1];
  rewriter.set_layer(a->product->name);
  const ValueId x =
      rewriter.add(Concat{1}, {add_pixels(rewriter, *a), add_pixels(rewriter, *b)}, {y[0], depth, y[2], y[3]});
  const Shape filters{y[1], depth, 1, 1};
  const ValueId weights = append_constant(rewriter.graph(), side_by_side(first, second, filters), filters);
  ValueId result = rewriter.add(Convolution{}, {x, weights}, y);
  for (const Term& term : {*a, *b}) {
    if (term.bias == nullptr) continue;
    std::vector<ValueId> inputs = term.bias->inputs;
    std::ranges::replace(inputs, term.product->output, result);
    result = rewriter.add(term.bias->op, std::move(inputs), y);
  }
  return result;
}

}  // namespace

void merge_summed_products(Graph& graph, const Target& target) {
  Rewriter::apply(
      graph, [&](Rewriter& rewriter, const Node& node) { return merge_summed_products_at(rewriter, node, target); });
}

}  // namespace runner
