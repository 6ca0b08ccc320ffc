#pragma once

#include <list>

#include "runtime/engine/engine.h"

namespace runner {

/// The most recently used compiled graphs, bounded in number and in the memory of their activations.
class PlanCache {
 public:
  struct Entry {
    Digest key;
    std::unique_ptr<CompiledGraph> graph;
  };

  explicit PlanCache(std::size_t capacity) : capacity_(capacity) {}

  /// Calls `compile` if the key is new, and again with the cache emptied if the device's memory didn't suffice.
  /// The result is valid until the next call.
  CompiledGraph& find_or_compile(Digest key, const std::function<std::unique_ptr<CompiledGraph>()>& compile);
  bool contains(Digest key) const;

 private:
  void evict();

  std::size_t capacity_;
  std::list<Entry> entries_;  ///< Latest first.
};

}  // namespace runner
