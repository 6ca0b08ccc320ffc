#pragma once

#include "tasks/heads/answer.h"

namespace runner {

inline constexpr Index kDefaultTop = 5;

struct AnswerSettings {
  std::string task;  ///< Empty if it is unknown.
  std::vector<std::string> labels;
  std::optional<Index> top;  ///< How many classes to give.
  double confidence = 0.25;  ///< The lowest score of a box that is kept.
  double overlap = 0.45;     ///< Boxes of a class that overlap more are suppressed.
  Listener warn;
};

/// Chooses a head by the task, and applies it.
Answer interpret(const Inference& inference, const AnswerSettings& settings);

/// Fails with `Fault::Mismatch` if an output holds NaN or infinity.
void require_finite(const Inference& inference);

}  // namespace runner
