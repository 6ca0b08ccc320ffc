#pragma once

#include "app/options.h"
#include "core/model/model.h"
#include "runtime/engine/engine.h"
#include "tasks/files/npy.h"

namespace runner {

/// One tensor that a check must compare.
struct Expectation {
  std::string name;
  std::optional<Tensor> values;
  std::string problem;         ///< Why there are no values.
  Index stride = 1;            ///< The values are every `stride`-th element of the tensor.
  bool channels_last = false;  ///< The values of an image are N,H,W,C, whatever the tensor's own order.
};

struct TestCase {
  std::vector<Tensor> inputs;
  std::string source;  ///< Of the expectations. Empty if the host reference has to give them.
  std::vector<Expectation> expectations;
};

/// Reads CASE and `--expect`. Bad inputs are errors; an expectation that can't be read only notes its problem.
TestCase load_test_case(const Model& model, const Options& options, Engine& engine);

}  // namespace runner
