#include "tasks/heads/answer.h"

#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {

void require_label_count(Index labels, Index classes) {
  if (labels == 0 || labels == classes) return;
  fail(Fault::Usage, "there are {} labels, and the model has {} classes", labels, classes);
}

const Framing& framing_for(std::string_view task, const Inference& inference) {
  if (!inference.framing) fail(Fault::Usage, "the task '{}' needs a model that takes a picture", task);
  return *inference.framing;
}

void fail_to_interpret(const Inference& inference, std::string_view expected) {
  std::vector<std::string> outputs;
  outputs.reserve(inference.outputs.size());
  for (const auto& [name, tensor] : inference.outputs)
    outputs.push_back(format("'{}' ({})", name, to_string(tensor.shape())));
  fail(Fault::Usage, {"task", "; {} raw gives them as they are"}, "expected {}, and the outputs are {}", expected,
       join(outputs));
}

}  // namespace runner
