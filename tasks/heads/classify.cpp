#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "tasks/heads/heads.h"

namespace runner {
namespace {

/// The slack allows for a softmax that was stored in 16 or 8 bits.
bool is_distribution(float least, float most, double sum) {
  return least >= 0 && most <= 1 && std::abs(sum - 1) < 0.1;
}

bool is_distribution(std::span<const float> scores) {
  const auto [least, most] = std::ranges::minmax(scores);
  return is_distribution(least, most, std::accumulate(scores.begin(), scores.end(), 0.0));
}

bool is_class_vector(const TensorType& type) {
  const Index size = element_count(type.shape);
  const bool one_row = std::ranges::count(type.shape, size) == 1 && (type.shape.size() == 1 || type.shape[0] == 1);
  return one_row && size >= 2 && type.dtype == DType::Float32;
}

/// `total` is the sum of exp(score - best score) over all classes.
void apply_softmax(std::vector<Prediction>& ranked, double total) {
  const float largest = ranked.front().score;
  for (Prediction& prediction : ranked)
    prediction.score = static_cast<float>(std::exp(prediction.score - largest) / total);
}

}  // namespace

const Tensor* find_class_vector(const Inference& inference) {
  for (const auto& [name, tensor] : inference.outputs) {
    if (is_class_vector(tensor.type())) return &tensor;
  }
  return nullptr;
}

bool looks_like_signal(const Tensor& values, const Signature& signature) {
  constexpr Index kShortest = 256;
  if (values.size() < kShortest || signature.input_size() || is_distribution(values.floats())) return false;
  const auto is_as_long = [&](const TensorType& input) { return element_count(input.shape) == values.size(); };
  // Among this many logits, some would be large.
  const auto is_small = [](float value) { return std::abs(value) <= 2; };
  return std::ranges::any_of(signature.inputs, is_as_long) || std::ranges::all_of(values.floats(), is_small);
}

std::vector<Prediction> classify(const Tensor& scores, Index count) {
  const std::span<const float> values = scores.floats();
  std::vector<Prediction> ranked(values.size());
  for (Index i = 0; i < scores.size(); ++i) ranked[i] = {i, std::isnan(values[i]) ? -INFINITY : values[i]};
  count = std::min(count, scores.size());
  std::ranges::partial_sort(ranked, ranked.begin() + count, [](const Prediction& a, const Prediction& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
  ranked.resize(count);
  if (is_distribution(values)) return ranked;

  double total = 0;
  for (const float value : values) total += std::exp(value - ranked.front().score);
  apply_softmax(ranked, total);
  return ranked;
}

std::vector<ValueId> add_class_tail(GraphBuilder& builder, std::span<const ValueId> outputs, const Signature& signature,
                                    const AnswerSettings& settings) {
  const auto found = std::ranges::find_if(signature.outputs, is_class_vector, &OutputType::type);
  if (found == signature.outputs.end()) return {};
  const Index classes = element_count(found->type.shape), count = settings.top.value_or(kDefaultTop);
  if (classes < kLeastNumbersForTail || count > classes / 8) return {};

  const ValueId scores = reshape(builder, outputs[found - signature.outputs.begin()], {-1, classes});
  const ValueId positions = builder.top_k_positions(scores, 1, count, true);
  const ValueId best = builder.take_along(scores, positions, 1);
  const Term behind = Term{builder, scores} - Term{builder, builder.slice(best, 1, 0, 1)};
  return {positions, best, builder.reduce(scores, Reduce::Kind::Min, {1}),
          builder.reduce(scores, Reduce::Kind::Sum, {1}),
          builder.reduce(behind.apply(ScalarOp::Exp).value, Reduce::Kind::Sum, {1})};
}

std::vector<Prediction> read_class_tail(const Inference& inference, const AnswerSettings& settings) {
  const auto output = std::ranges::find_if(inference.signature.outputs, is_class_vector, &OutputType::type);
  require_label_count(std::ssize(settings.labels), element_count(output->type.shape));
  const std::vector<Tensor>& reduced = inference.reduced;
  std::vector<Prediction> ranked(reduced[0].size());
  for (std::size_t i = 0; i < ranked.size(); ++i) ranked[i] = {reduced[0].ints()[i], reduced[1].floats()[i]};
  const float least = reduced[2].floats()[0], sum = reduced[3].floats()[0], exponential_sum = reduced[4].floats()[0];
  if (!is_distribution(least, ranked.front().score, sum)) apply_softmax(ranked, exponential_sum);
  return ranked;
}

}  // namespace runner
