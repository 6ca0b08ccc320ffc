#pragma once

#include "core/builder/builder.h"

namespace runner {

/// Gives the attention layers of a trace the keys and values of earlier runs. Each layer's cache is a further input
/// of the graph.
class AttentionCaches {
 public:
  /// `length` is the count of cached positions, as Int32 [1].
  AttentionCaches(Index capacity, ValueId length) : capacity_(capacity), length_(length) {}

  /// As `GraphBuilder::attention`, over the cached positions and then the new ones. The mask covers the last keys.
  ValueId attend(GraphBuilder& graph, ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, float scale);

  struct Cache {
    ValueId added = 0;     ///< The rows that a run appends: [new positions, B, G, key and value features].
    Index mask_width = 0;  ///< Past the new positions, it has to be the whole length.
  };
  const std::vector<Cache>& caches() const { return caches_; }

 private:
  Index capacity_;
  ValueId length_;
  std::vector<Cache> caches_;
};

}  // namespace runner
