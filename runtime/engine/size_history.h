#pragma once

#include <map>
#include <mutex>

#include "core/graph/graph.h"

namespace runner {

/// Tells a model that comes back at another size from one that is new. It decides only which pipelines run a graph,
/// so a wrong guess costs time and changes no result. Any thread may use it.
class SizeHistory {
 public:
  /// Whether a graph like this one was met before, with items of other shapes. It holds `items` of them.
  bool is_new_size(const Graph& graph, Index items);

 private:
  std::mutex mutex_;
  std::map<Digest, Digest> first_sizes_;
};

}  // namespace runner
