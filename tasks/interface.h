#pragma once

#include "core/model/model.h"

// A model's inputs and outputs, as a caller is told of them before anything runs.
namespace runner {

struct Port {
  std::string name;
  Declaration declared;
};

std::vector<Port> input_ports(const Model& model);
/// What the file doesn't declare is found by tracing at two sizes. Extents that differ between those are open, and so
/// are all that may depend on the data. If no size suits the model, an output is floats of any rank.
std::vector<Port> output_ports(const Model& model);

}  // namespace runner
