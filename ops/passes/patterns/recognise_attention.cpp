#include <algorithm>
#include <cmath>

#include "ops/passes/patterns/patterns.h"
#include "ops/passes/patterns/rewriter.h"

namespace runner {
namespace {

/// If `x` is a private multiple of a value, steps back to that value, and multiplies `scale` by the number.
bool skip_scale(const Rewriter& rewriter, ValueId& x, double& scale) {
  const ScalarCall call = rewriter.scalar_call(x);
  auto multiple = call.with_number(ScalarOp::Multiply);
  if (call.op == ScalarOp::Divide && call.operands[1] < 0) multiple = {call.operands[0], 1 / call.numbers[1]};
  if (!multiple || !rewriter.is_private(x) || !std::isnormal(multiple->second) || multiple->second < 0) return false;
  x = multiple->first;
  scale *= multiple->second;
  return true;
}

bool end_alike(const Shape& a, const Shape& b, int axes) {
  return std::ssize(a) >= axes && std::ssize(b) >= axes && std::equal(a.end() - axes, a.end(), b.end() - axes);
}

/// Steps back over private reshapes that only regroup a stack of matrices, or with `kept_axes` of 1, of rows.
void skip_regrouping(const Rewriter& rewriter, ValueId& x, int kept_axes = 2) {
  while (rewriter.made_by<Reshape>(x) != nullptr && rewriter.is_private(x)) {
    const ValueId source = rewriter.producer(x)->inputs[0];
    if (!end_alike(rewriter.shape(source), rewriter.shape(x), kept_axes)) return;
    x = source;
  }
}

/// What is added to the scores: a mask, or a bias.
struct Addend {
  ValueId value = -1;
  Shape stack;  ///< The leading axes that it broadcasts to.
};

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  Shape stack;
  std::vector<Addend> addends;
};

Shape stack_of(const Shape& matrices) {
  return {matrices.begin(), matrices.end() - 2};
}

std::optional<Scores> scaled_product(const Rewriter& rewriter, ValueId x) {
  Scores scores{.stack = stack_of(rewriter.shape(x))};
  do {
    skip_regrouping(rewriter, x);
  } while (skip_scale(rewriter, x, scores.scale));
  scores.product = rewriter.made_by<MatMul>(x);
  return scores.product != nullptr && rewriter.is_private(x) ? std::optional(scores) : std::nullopt;
}

std::optional<Scores> find_scores(const Rewriter& rewriter, ValueId x, int most_addends = 2) {
  ValueId sum = x;
  skip_regrouping(rewriter, sum);
  const ScalarCall call = rewriter.scalar_call(sum);
  if (call.op != ScalarOp::Add || std::ranges::min(call.operands) < 0) return scaled_product(rewriter, x);
  for (const int i : {0, 1}) {
    if (most_addends == 0 || !rewriter.is_private(sum) || call.operands[0] == call.operands[1] ||
        rewriter.shape(call.operands[i]) != rewriter.shape(sum)) {
      continue;
    }
    if (std::optional<Scores> scores = find_scores(rewriter, call.operands[i], most_addends - 1)) {
      scores->addends.push_back({call.operands[1 - i], stack_of(rewriter.shape(sum))});
      return scores;
    }
  }
  return std::nullopt;
}

/// The operand without the scale that it was given on its way to the product.
ValueId unscaled(Rewriter& rewriter, ValueId x, double& scale) {
  ValueId source = x;
  const std::vector<const Node*> views = rewriter.skip_views(source);
  return skip_scale(rewriter, source, scale) ? rewriter.repeat_views(views, source) : x;
}

/// With exactly two leading axes.
ValueId as_heads(Rewriter& rewriter, ValueId x, Shape stack) {
  if (stack.size() > 2) stack = {element_count(stack) / stack.back(), stack.back()};
  stack.insert(stack.begin(), 2 - stack.size(), 1);
  const Shape shape = rewriter.shape(x);
  stack.insert(stack.end(), shape.end() - 2, shape.end());
  return rewriter.reshape(x, stack);
}

/// One that was added to another grouping of the matrices is first repeated for each of them.
ValueId as_mask(Rewriter& rewriter, const Addend& addend, const Shape& stack) {
  Shape shape = rewriter.shape(addend.value);
  if (addend.stack == stack && stack.size() <= 2) return as_heads(rewriter, addend.value, stack_of(shape));
  std::ranges::copy(addend.stack, shape.begin());
  return as_heads(rewriter, rewriter.add(Broadcast{}, {addend.value}, shape), stack);
}

ValueId sum_of_addends(Rewriter& rewriter, const Scores& scores) {
  const ValueId first = as_mask(rewriter, scores.addends[0], scores.stack);
  if (scores.addends.size() == 1) return first;
  const ValueId second = as_mask(rewriter, scores.addends[1], scores.stack);
  Shape shape = rewriter.shape(first);
  std::ranges::transform(shape, rewriter.shape(second), shape.begin(), std::ranges::max);
  const Expression sum{{.op = ScalarOp::Input}, {.op = ScalarOp::Input, .a = 1}, {.op = ScalarOp::Add, .a = 0, .b = 1}};
  return rewriter.add(Elementwise{sum}, {first, second}, shape);
}

std::optional<ValueId> recognise_attention_at(Rewriter& rewriter, const Node& node) {
  if (!is_one_of<MatMul>(node.op)) return std::nullopt;
  // Up to ONNX's opset 12, a softmax works on one flat matrix of all rows.
  ValueId weights = node.inputs[0];
  skip_regrouping(rewriter, weights, 1);
  const Node* softmax = rewriter.made_by<Softmax>(weights);
  if (softmax == nullptr || !rewriter.is_private(weights) || node.inputs[0] == node.inputs[1] ||
      std::get<Softmax>(softmax->op).axis + 1 != std::ssize(rewriter.shape(weights))) {
    return std::nullopt;
  }
  ValueId logits = softmax->inputs[0];
  skip_regrouping(rewriter, logits, 1);
  if (!end_alike(rewriter.shape(logits), rewriter.shape(node.inputs[0]), 2)) return std::nullopt;
  std::optional<Scores> scores = find_scores(rewriter, logits);
  if (!scores) return std::nullopt;
  const std::vector<ValueId>& factors = scores->product->inputs;
  for (const ValueId x : {factors[0], factors[1], node.inputs[1], node.output}) {
    if (element_count(stack_of(rewriter.shape(x))) != element_count(scores->stack)) return std::nullopt;
  }

  rewriter.set_layer(softmax->name);
  const ValueId q = as_heads(rewriter, unscaled(rewriter, factors[0], scores->scale), scores->stack);
  const ValueId k = as_heads(rewriter, unscaled(rewriter, factors[1], scores->scale), scores->stack);
  std::vector<ValueId> inputs{q, rewriter.permute(k, {0, 1, 3, 2}), as_heads(rewriter, node.inputs[1], scores->stack)};
  if (!scores->addends.empty()) inputs.push_back(sum_of_addends(rewriter, *scores));
  Shape shape = rewriter.shape(q);
  shape[3] = rewriter.shape(node.output).back();
  const ValueId y = rewriter.add(Attention{static_cast<float>(scores->scale)}, std::move(inputs), shape);
  return rewriter.reshape(y, rewriter.shape(node.output));
}

}  // namespace

void recognise_attention(Graph& graph) {
  Rewriter::apply(graph, recognise_attention_at);
}

}  // namespace runner
