#include "runtime/batch/graph_shelf.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"

namespace runner {
namespace {

constexpr int kMostIdleGraphs = 32;
/// What may be held, apart from weights, beyond the copies that steady work needs.
constexpr Index kMostIdleBytes = Index{512} << 20;

}  // namespace

GraphShelf::Loan GraphShelf::lend(const PlanPtr& plan, std::unique_ptr<CompiledGraph> graph) {
  return {graph.release(),
          [this, plan](CompiledGraph* lent) { take_back({plan, std::unique_ptr<CompiledGraph>(lent)}); }};
}

GraphShelf::Loan GraphShelf::borrow(const PlanPtr& plan) {
  const auto find_idle = [&] {
    return std::ranges::find(idle_, plan, [](const Copy& copy) { return copy.plan.lock(); });
  };
  std::unique_lock lock(mutex_);
  for (bool cramped = cramped_.lock() == plan;; cramped = true) {
    if (cramped) returned_.wait(lock, [&] { return lent_ == 0 || find_idle() != idle_.end(); });
    busiest_ = std::max(busiest_, ++lent_);
    if (const auto found = find_idle(); found != idle_.end()) {
      std::unique_ptr<CompiledGraph> graph = std::move(found->graph);
      idle_.erase(found);
      return lend(plan, std::move(graph));
    }
    if (cramped) idle_.clear();
    const bool had_company = lent_ > 1 || !idle_.empty();
    const std::shared_future<void> dropping = dropping_;

    lock.unlock();
    if (dropping.valid()) dropping.wait();  // Their memory is to serve this copy.
    std::exception_ptr failure;
    bool short_of_memory = false;
    try {
      return lend(plan, engine_.compile(plan->graph, plan->size));
    } catch (const Error& error) {
      failure = std::current_exception();
      short_of_memory = error.fault() == Fault::DeviceFailed;
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    --lent_;
    returned_.notify_all();
    if (!short_of_memory || (!had_company && lent_ == 0 && idle_.empty())) std::rethrow_exception(failure);
    cramped_ = plan;
  }
}

// Older copies go only now, when newer ones have taken over their weights and pipelines.
void GraphShelf::take_back(Copy copy) {
  std::list<Copy> dropped;
  const std::scoped_lock lock(mutex_);
  idle_.push_front(std::move(copy));
  Index bytes = 0;
  int kept = 0;
  for (auto next = idle_.begin(); next != idle_.end();) {
    const auto each = next++;
    const Executable::Statistics& held = each->graph->executable().statistics();
    if (kept >= busiest_) bytes += held.arena_bytes + held.exchange_bytes;
    if (!each->plan.expired() && kept < kMostIdleGraphs && bytes <= kMostIdleBytes) {
      ++kept;
    } else {
      dropped.splice(dropped.end(), idle_, each);
    }
  }
  // Freeing a copy takes the driver about as long as a run, so the caller gets its result first.
  if (!dropped.empty()) {
    dropping_ = std::async([copies = std::move(dropped), earlier = std::move(dropping_)]() mutable {
      copies.clear();
      if (earlier.valid()) std::exchange(earlier, {}).wait();
    });
  }
  --lent_;
  returned_.notify_all();
}

}  // namespace runner
