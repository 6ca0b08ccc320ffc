#include <algorithm>
#include <cmath>
#include <numeric>

#include "tasks/heads/heads.h"

namespace runner {
namespace {

/// The slack allows for a softmax that was stored in 16 or 8 bits.
bool is_distribution(std::span<const float> scores) {
  const bool in_range = std::ranges::all_of(scores, [](float score) { return score >= 0 && score <= 1; });
  return in_range && std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < 0.1;
}

}  // namespace

const Tensor* find_class_vector(const Inference& inference) {
  for (const auto& [name, tensor] : inference.outputs) {
    const Shape& shape = tensor.shape();
    const bool one_row = std::ranges::count(shape, tensor.size()) == 1 && (shape.size() == 1 || shape[0] == 1);
    if (one_row && tensor.size() >= 2 && tensor.dtype() == DType::Float32) return &tensor;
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

  const float largest = ranked.front().score;
  double total = 0;
  for (const float value : values) total += std::exp(value - largest);
  for (Prediction& prediction : ranked)
    prediction.score = static_cast<float>(std::exp(prediction.score - largest) / total);
  return ranked;
}

}  // namespace runner
