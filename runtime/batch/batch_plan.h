#pragma once

#include "runtime/batch/feed.h"
#include "runtime/batch/tail.h"

namespace runner {

inline constexpr Index kMaxBatch = 65536;
/// Any device can bind this much, so only a single larger picture goes past it.
inline constexpr Index kMostBatchPictureBytes = Index{1} << 27;

struct BatchRequest {
  Index size = 1;
  Index size_as_copies = 1;  ///< For a model whose copies run side by side.
  /// If set, a batch is no larger than it takes for an average layer to make this many elements.
  std::optional<Index> layer_elements;
};

/// How items of one set of shapes share a graph.
struct BatchLayout {
  Index size = 1;
  enum class Kind : std::uint8_t {
    BatchAxis,     ///< The model's own, which it can be shown to keep items apart on.
    MergedCopies,  ///< See `add_merged_copies`.
    Copies,        ///< Side by side.
  } kind = Kind::BatchAxis;
  Graph single;                   ///< Of one item, unless the size is 1.
  std::vector<AxisOrder> orders;  ///< Of its outputs.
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
  decltype(Tail::suffices) suffices;
};

// Both throw `NeedsRunTimeValues` for a model with host steps.
BatchLayout choose_layout(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                          const BatchRequest& request);
/// `picture_bytes` are to be allowed for all items together.
BatchPlan plan_batch(const Model& model, std::span<const std::string> wanted, std::span<const Feed> like,
                     const BatchLayout& layout, Index picture_bytes = 0, const Tail& tail = {});

/// Whether one of the first `items` needs the outputs that were left behind.
bool lacks_outputs(const BatchPlan& plan, std::span<const Tensor> results, Index items);
/// One item's share of the results of a plan's graph. It refers to their memory.
Outcome outcome_at(Index place, const BatchPlan& plan, std::span<const Tensor> results);

}  // namespace runner
