#include "core/model/script.h"

#include <algorithm>

namespace runner {
namespace {

constexpr std::size_t kMostScriptSteps = 256;
constexpr Index kMostScriptElements = Index{1} << 26;
/// Conditions, counts and shapes recur from run to run. Anything longer is data.
constexpr Index kLongestRecurringValue = 64;

}  // namespace

Digest digest_of_types(std::span<const Tensor> tensors) {
  Hasher hasher;
  for (const Tensor& tensor : tensors) hasher.add(tensor.dtype(), tensor.shape());
  return hasher.finish();
}

Digest digest_of_values(std::span<const Tensor> tensors) {
  Hasher hasher;
  for (const Tensor& tensor : tensors) hasher.add(digest_of(tensor.bytes()));
  return hasher.finish();
}

void Script::add(ScriptStep step, Index elements) {
  elements_ += elements;
  worth_keeping_ &= steps_.size() < kMostScriptSteps && elements_ <= kMostScriptElements;
  steps_.push_back(std::move(step));
  if (!worth_keeping_) steps_.clear();
}

void Script::add_reading(std::vector<ScriptStep::Argument> arguments, std::span<const Tensor> values) {
  worth_keeping_ &=
      std::ranges::all_of(values, [](const Tensor& each) { return each.size() <= kLongestRecurringValue; });
  add({.arguments = std::move(arguments), .lesson = worth_keeping_ ? digest_of_values(values) : Digest{}}, 0);
}

}  // namespace runner
