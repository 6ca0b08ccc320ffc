#pragma once

#include "core/model/model.h"
#include "runtime/batch/feed.h"

namespace runner {

inline constexpr Index kMaxBatch = 1024;
/// Any device can bind this much, so only a single larger picture goes past it.
inline constexpr Index kMostBatchPictureBytes = Index{1} << 27;

/// One graph from raw inputs to outputs, for several items of the same shapes.
///
/// A tensor feed is one input of the graph, and a picture is two: pixels, then frames. Items lie one after another in
/// every input and output.
struct BatchPlan {
  Graph graph;
  Index size = 1;
  bool as_copies = false;      ///< Each item has its own copy of the model, which can't be shown to keep items apart.
  Index picture_capacity = 0;  ///< Bytes, for each picture feed.
  std::vector<TensorType> output_types;  ///< Of one item.
  std::vector<AxisOrder> output_orders;
};

struct BatchRequest {
  Index size = 1;
  Index size_as_copies = 1;  ///< For a model that can't be shown to keep items apart, and so runs once for each.
  Index picture_bytes = 0;   ///< To allow for each item.
};

/// Throws `NeedsRunTimeValues` for a model with host steps.
BatchPlan plan_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                     BatchRequest request);

}  // namespace runner
