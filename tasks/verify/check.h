#pragma once

#include "runtime/engine/engine.h"
#include "tasks/verify/compare.h"
#include "tasks/verify/test_case.h"
#include "tasks/verify/verdict.h"

namespace runner {

struct CheckSettings {
  std::vector<std::string> wanted;     ///< What a reference is asked for. Empty means the model's outputs.
  std::optional<Tolerance> tolerance;  ///< By default, that of the precision which the run turns out to use.
  bool allow_nonfinite = false;
  bool layers = false;  ///< Also compares every layer, and names the first that diverges.
};

/// Runs a case on the engine's device, and fills in the verdict as it goes, so that an error loses no finding.
void check_model(const ModelPtr& model, Engine& engine, const TestCase& test, const CheckSettings& settings,
                 Verdict& verdict);

}  // namespace runner
