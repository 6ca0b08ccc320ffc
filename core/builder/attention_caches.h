#pragma once

#include "core/builder/builder.h"

namespace runner {

/// Gives the attention layers of a trace the keys and values of earlier runs. These are further inputs of the graph:
/// the count of cached positions, and then each layer's cache.
class AttentionCaches {
 public:
  explicit AttentionCaches(Index capacity) : capacity_(capacity) {}

  /// As `GraphBuilder::attention`, over the cached positions and then the new ones. The mask covers the last keys.
  ValueId attend(GraphBuilder& graph, ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask, float scale);

  struct Cache {
    ValueId added = 0;     ///< The rows that a run appends: [new positions, B, G, key and value features].
    Index mask_width = 0;  ///< Past the new positions, it has to be the whole length.
  };
  const std::vector<Cache>& caches() const { return caches_; }

 private:
  Index capacity_;
  ValueId length_ = -1;
  std::vector<Cache> caches_;
};

}  // namespace runner
