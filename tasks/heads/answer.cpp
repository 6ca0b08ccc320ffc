#include "tasks/heads/answer.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/heads/heads.h"

namespace runner {

std::optional<Pair> Signature::input_size() const {
  for (const TensorType& type : inputs) {
    const ModelInput input{.shape = type.shape};
    if (takes_pictures(input) && element_count(type.shape) > 0) return picture_size(input);
  }
  return std::nullopt;
}

Signature signature_of(std::span<const NamedTensor> outputs) {
  Signature signature;
  for (const auto& [name, tensor] : outputs)
    signature.outputs.push_back({.name = name, .type = tensor.type(), .declared = tensor.element_type()});
  return signature;
}

std::vector<Prediction> shares_of(const Mask& mask) {
  std::map<Index, Index> pixels;
  for (auto run = mask.classes.begin(); run != mask.classes.end();) {
    const auto end = std::find_if(run, mask.classes.end(), [&](std::int32_t index) { return index != *run; });
    if (*run != Mask::kNone) pixels[*run] += end - run;
    run = end;
  }
  std::vector<Prediction> result;
  result.reserve(pixels.size());
  for (const auto& [index, count] : pixels) result.push_back({index, static_cast<float>(count) / mask.classes.size()});
  std::ranges::stable_sort(result, std::greater{}, &Prediction::score);
  return result;
}

ValueSummary summary_of(const ValueMap& map) {
  ValueSummary summary{INFINITY, -INFINITY};
  double total = 0, count = 0;
  for (const float value : map.values) {
    if (!std::isfinite(value)) continue;
    summary.least = std::min(summary.least, value);
    summary.most = std::max(summary.most, value);
    total += value;
    ++count;
  }
  summary.mean = static_cast<float>(total / count);
  return summary;
}

Point in_picture(Point point, const Framing& framing) {
  return {static_cast<float>(framing.picture_x(point.x)), static_cast<float>(framing.picture_y(point.y))};
}

Point inside_picture(Point point, const Framing& framing) {
  const auto [x, y] = in_picture(point, framing);
  return {std::clamp<float>(x, 0, framing.width()), std::clamp<float>(y, 0, framing.height())};
}

void require_label_count(Index labels, Index classes) {
  if (labels == 0 || labels == classes) return;
  fail(Fault::Usage, "there are {} labels, and the model has {} classes", labels, classes);
}

const Framing& framing_for(std::string_view task, const Inference& inference) {
  if (!inference.framing) fail(Fault::Usage, "the task '{}' needs a model that takes a picture", task);
  return *inference.framing;
}

std::string describe_outputs(const Signature& signature) {
  std::vector<std::string> outputs;
  outputs.reserve(signature.outputs.size());
  for (const OutputType& output : signature.outputs)
    outputs.push_back(format("'{}' ({})", output.name, to_string(output.type.shape)));
  return join(outputs);
}

void fail_to_interpret(const Signature& signature, std::string_view expected) {
  fail(Fault::Usage, {"task", "; {} raw gives them as they are"}, "expected {}, and the outputs are {}", expected,
       describe_outputs(signature));
}

}  // namespace runner
