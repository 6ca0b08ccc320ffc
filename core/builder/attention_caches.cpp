#include "core/builder/attention_caches.h"

#include <utility>

#include "core/base/error.h"

namespace runner {

ValueId AttentionCaches::attend(GraphBuilder& graph, ValueId q, ValueId k, ValueId v, std::optional<ValueId> mask,
                                float scale) {
  const ValueId added = graph.permute(graph.concat({k, v}, 3), {2, 0, 1, 3});
  Shape rows = graph.shape(added);
  const Index positions = std::exchange(rows[0], capacity_), depth = graph.shape(k)[3], width = graph.shape(v)[3];
  require(positions == graph.shape(caches_.empty() ? added : caches_.front().added)[0],
          "it adds {} positions to its cache, unlike an earlier layer", positions);
  const ValueId past = graph.permute(graph.input({DType::Float32, rows}), {1, 2, 0, 3});

  const ValueId given = mask ? *mask : graph.scalar(0);
  require(graph.rank(given) <= 4, "its mask has rank {}", graph.rank(given));
  Shape covered = graph.shape(given);
  covered.insert(covered.begin(), 4 - covered.size(), 1);
  if (covered[3] == 1) covered[3] = positions;
  caches_.push_back({added, covered[3]});

  Shape result = graph.shape(q);
  result.back() = width;
  const ValueId past_keys = graph.slice(past, 3, 0, depth), past_values = graph.slice(past, 3, depth, width);
  return graph.add(CachedAttention{scale}, {q, k, v, graph.broadcast(given, covered), past_keys, past_values, length_},
                   {DType::Float32, result});
}

}  // namespace runner
