#pragma once

#include "app/options.h"
#include "tasks/heads/answer.h"

namespace runner {

/// An item on its way through a run.
struct Job {
  std::string path;
  Inference inference;
};

/// What is left of an item when it is done.
struct Record {
  std::string path;
  std::string text;  ///< For stdout.
  std::optional<Error> error;
  bool ends_the_run = false;  ///< The error is not this item's alone.
  bool resumed = false;
  std::optional<Tensor> row;  ///< For an .npy that stacks all results.
  std::string stream;         ///< For stdout in place of `text`, with `-o -`.
  /// The right class's place among the best, from 0. Set if the truth is known.
  std::optional<Index> place_of_truth;
};

}  // namespace runner
