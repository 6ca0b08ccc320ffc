#include "runtime/engine/plan_cache.h"

#include <algorithm>

#include "core/base/error.h"

namespace runner {
namespace {

/// What the plans other than the latest may hold, apart from their weights.
constexpr Index kSpareBytes = Index{512} << 20;

}  // namespace

CompiledGraph& PlanCache::find_or_compile(Digest key, const std::function<std::unique_ptr<CompiledGraph>()>& compile) {
  const auto found =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.key == key; });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return *found->graph;
  }
  // Older plans go only afterwards, so that the new one takes over their weights and pipelines.
  try {
    entries_.push_front({key, compile()});
  } catch (const Error& error) {
    if (error.fault() != Fault::DeviceFailed || entries_.empty()) throw;
    entries_.clear();
    entries_.push_front({key, compile()});
  }
  evict();
  return *entries_.front().graph;
}

bool PlanCache::contains(Digest key) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.key == key; });
}

void PlanCache::evict() {
  auto entry = std::next(entries_.begin());
  Index bytes = 0;
  for (std::size_t kept = 1; entry != entries_.end() && kept < capacity_; ++entry, ++kept) {
    const Executable::Statistics& held = entry->graph->executable().statistics();
    bytes += held.arena_bytes + held.exchange_bytes;
    if (bytes > kSpareBytes) break;
  }
  entries_.erase(entry, entries_.end());
}

}  // namespace runner
