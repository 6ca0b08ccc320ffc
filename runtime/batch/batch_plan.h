#pragma once

#include "runtime/batch/feed.h"
#include "runtime/batch/tail.h"

namespace runner {

inline constexpr Index kMaxBatch = 65536;
/// Any device can bind this much, so only a single larger picture goes past it.
inline constexpr Index kMostBatchPictureBytes = Index{1} << 27;

struct BatchRequest {
  Index size = 1;
  Index size_as_copies = 1;  ///< For a model that can't be shown to keep items apart, and so runs once for each.
  /// If set, a batch is no larger than it takes for an average layer to make this many elements.
  std::optional<Index> layer_elements;
};

/// How items of one set of shapes share a graph.
struct BatchLayout {
  Index size = 1;
  bool as_copies = false;  ///< Each item has its own copy of the model, which can't be shown to keep items apart.
  std::vector<TensorType> output_types;  ///< Of one item, unless the size is 1.
};

/// One graph from raw inputs to results, for several items of the same shapes.
///
/// A tensor feed is one input of the graph, and a picture is two: pixels, then frames. Items lie one after another in
/// its inputs and outputs. Those are the model's, a count of the non-finite values in each that is left behind, and
/// the tail's. The model's are always among them, so that leaving them behind can't change how they are computed.
struct BatchPlan {
  Graph graph;
  Index size = 1;
  Index picture_capacity = 0;  ///< Bytes, for each picture feed.
  ItemTypes item;
  std::size_t left_behind = 0;  ///< See `Delivery`. It is all of the model's outputs, or none.
};

// Both throw `NeedsRunTimeValues` for a model with host steps.
BatchLayout choose_layout(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                          const BatchRequest& request);
/// `picture_bytes` are to be allowed for all items together.
BatchPlan plan_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                     const BatchLayout& layout, Index picture_bytes = 0, const Tail& tail = {});

/// One item's share of the results of a plan's graph. It refers to their memory.
Outcome outcome_at(Index place, const BatchPlan& plan, std::span<const Tensor> results);

}  // namespace runner
