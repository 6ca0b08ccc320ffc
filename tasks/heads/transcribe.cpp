#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/builder/builder.h"
#include "tasks/heads/heads.h"

namespace runner {
namespace {

/// The first output as steps by letters. Its batch axis may come first or second.
Pair steps_and_letters(const Signature& signature) {
  const Shape& shape = signature.outputs.front().type.shape;
  return {element_count(shape) / shape.back(), shape.back()};
}

/// The best letter of each step, with its score as it is stored, and what the step's scores add up to.
struct Steps {
  std::vector<Prediction> best;
  std::vector<float> sums, exponential_sums;  ///< The second is of exp(score - best score).
};

Steps read_steps(const Inference& inference) {
  const auto [count, letters] = steps_and_letters(inference.signature);
  Steps steps;
  for (Index step = 0; step < count; ++step) {
    if (const std::vector<Tensor>& reduced = inference.reduced; !reduced.empty()) {
      steps.best.push_back({reduced[0].ints()[step], reduced[1].floats()[step]});
      steps.sums.push_back(reduced[2].floats()[step]);
      steps.exponential_sums.push_back(reduced[3].floats()[step]);
      continue;
    }
    const std::span<const float> scores = inference.outputs.front().tensor.floats().subspan(step * letters, letters);
    const auto best = std::ranges::max_element(scores);
    steps.best.push_back({best - scores.begin(), *best});
    float& sum = steps.sums.emplace_back();
    float& exponential_sum = steps.exponential_sums.emplace_back();
    for (const float score : scores) {
      sum += score;
      exponential_sum += std::exp(score - *best);
    }
  }
  return steps;
}

/// Whether an alphabet's entry stands for the blank, as "blank", "<blank>" and "[PAD]" do.
bool names_blank(const std::string& entry) {
  const std::string word = lower_case(entry);
  return word.find("blank") != std::string::npos || word.find("pad") != std::string::npos;
}

}  // namespace

bool gives_letters(const Signature& signature) {
  const auto& [dtype, shape] = signature.outputs.front().type;
  if (dtype != DType::Float32 || shape.size() < 2 || shape.size() > 3 || element_count(shape) == 0) return false;
  if (shape.size() == 3 && shape[0] != 1 && shape[1] != 1) return false;
  return steps_and_letters(signature) != signature.input_size();
}

std::vector<ValueId> add_transcription_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                            const Signature& signature) {
  const auto [steps, letters] = steps_and_letters(signature);
  const Index items = element_count(builder.shape(outputs.front())) / (steps * letters);
  const ValueId scores = builder.reshape(outputs.front(), {items, steps, letters});
  const ValueId best = builder.reduce(scores, Reduce::Kind::Max, {2});
  const ValueId exponentials = builder.apply(ScalarOp::Exp, {builder.apply(ScalarOp::Subtract, {scores, best})});
  return {builder.arg_reduce(scores, 2, true), best, builder.reduce(scores, Reduce::Kind::Sum, {2}),
          builder.reduce(exponentials, Reduce::Kind::Sum, {2})};
}

TextLine transcribe(const Inference& inference, const HeadContext& context) {
  const std::vector<std::string>& alphabet = context.settings.labels;
  const Index letters = steps_and_letters(inference.signature)[1], spare = letters - std::ssize(alphabet);
  if (alphabet.empty()) fail(Fault::Usage, {"labels", ": give it with {}"}, "reading text needs the model's alphabet");
  if (spare < 0 || spare > 2) {
    fail(Fault::Usage, "the alphabet has {} letters, and the model has {} classes, of which one is the blank",
         alphabet.size(), letters);
  }
  // An alphabet may leave out the blank, and as PaddleOCR's do, a space that follows its last letter.
  const bool blank_is_last = context.head.background == HeadSettings::Background::Last;
  const Index blank = blank_is_last ? letters - 1 : 0,
              first = spare > 0 && !blank_is_last && !names_blank(alphabet.front()) ? 1 : 0;
  if (std::ssize(alphabet) + first + 1 < letters && !blank_is_last)
    fail(Fault::Usage, "the alphabet has {} letters with its blank, and the model has {} classes", alphabet.size(),
         letters);

  const Steps steps = read_steps(inference);
  const bool are_probabilities = std::ranges::all_of(steps.sums, [](float sum) { return std::abs(sum - 1) < 0.1F; });
  TextLine line{.text = ""};
  Index previous = blank, count = 0;
  for (std::size_t step = 0; step < steps.best.size(); ++step) {
    const auto [index, score] = steps.best[step];
    if (std::exchange(previous, index) == index || index == blank) continue;
    *line.text += index - first < std::ssize(alphabet) ? alphabet[index - first] : " ";
    line.score += are_probabilities ? score : 1 / steps.exponential_sums[step];
    ++count;
  }
  line.score /= static_cast<float>(std::max<Index>(count, 1));
  if (const auto& framing = inference.framing)
    line.corners =
        TurnedBox::of({0, 0, static_cast<float>(framing->width()), static_cast<float>(framing->height())}, 0).corners();
  return line;
}

}  // namespace runner
