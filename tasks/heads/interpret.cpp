#include "tasks/heads/interpret.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {

Answer interpret(const Inference& inference, const AnswerSettings& settings) {
  const std::string& task = settings.task;
  Answer answer;
  if (task == "classify" || task.empty()) {
    const Tensor* scores = find_class_vector(inference);
    if (scores == nullptr && !task.empty()) fail_to_interpret(inference, "one row of class scores");
    // Unasked, only a model's sole output counts as a class vector.
    const bool asked = !task.empty() || settings.top || !settings.labels.empty();
    if (scores == nullptr || (!asked && inference.outputs.size() > 1)) return answer;
    require_label_count(std::ssize(settings.labels), scores->size());
    answer.top = classify(*scores, settings.top.value_or(kDefaultTop));
  } else if (task == "detect" || (task == "segment" && has_instance_masks(inference))) {
    answer.detections =
        detect(inference, {static_cast<float>(settings.confidence), static_cast<float>(settings.overlap),
                           std::ssize(settings.labels), settings.warn});
    if (task == "segment") answer.mask = segment_instances(inference, *answer.detections);
  } else if (task == "segment") {
    answer.mask = segment(inference);
  }
  return answer;
}

void require_finite(const Inference& inference) {
  for (const auto& [name, tensor] : inference.outputs) {
    if (is_integer(tensor.dtype())) continue;
    const auto count = std::ranges::count_if(tensor.floats(), [](float value) { return !std::isfinite(value); });
    if (count == 0) continue;
    fail(Fault::Mismatch, {"allow_nonfinite", " ({} accepts that)"},
         "output '{}' is non-finite: NaN or infinity in {} of its {}", name, count, counted(tensor.size(), "value"));
  }
}

}  // namespace runner
