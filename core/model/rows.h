#pragma once

#include "core/model/model.h"

// MNN's converter writes an open first axis as 1, so a file doesn't say whether its model takes several rows there.
namespace runner {

/// Whether a shape has several rows where the input declares one.
bool has_extra_rows(const ModelInput& input, const Shape& shape);

/// Traces a model of which some input has extra rows. A graph that takes them runs as it is written. One that holds a
/// batch of 1 runs once for each row. If it may do either, it fails with `Fault::BadInput` unless both give the same.
Trace trace_rows(const Model& model, GraphBuilder& builder, HostValues& host, std::span<const ValueId> inputs,
                 std::span<const std::string> wanted);

}  // namespace runner
