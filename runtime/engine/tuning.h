#pragma once

#include "runtime/engine/engine.h"

namespace runner {

/// Times the variants of each problem in a graph, and the alternatives for each layer, other than those that `target`
/// is tuned for already.
std::vector<TunedProblem> tune(Device& device, const Graph& graph, const Target& target);

/// `Target::tuned`, from the device's cache. It is empty if the kernels have changed since.
std::map<std::string, std::string> load_tuning(const Device& device, Precision precision);
/// Adds to the cache. Returns whether it could.
bool store_tuning(const Device& device, const Target& target);

}  // namespace runner
