#pragma once

#include "core/model/model.h"

// MNN's converter writes an open first axis as 1, so a file doesn't say whether its model takes several rows there.
namespace runner {

/// Whether a shape has several rows where the input declares one.
bool has_extra_rows(const ModelInput& input, const Shape& shape);

/// Traces a model of which some input has extra rows. It runs as it is written if that provably keeps the rows apart,
/// or if it plainly takes them as a sequence. One that holds a batch of 1 runs once for each row. Any other runs both
/// ways, and fails with `Fault::BadInput` unless they give the same.
Trace trace_rows(const Model& model, GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                 std::span<const std::string> wanted);

}  // namespace runner
