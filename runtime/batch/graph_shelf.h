#pragma once

#include <condition_variable>
#include <future>
#include <list>

#include "runtime/batch/planner.h"
#include "runtime/engine/engine.h"

namespace runner {

/// One device's compiled copies of plans. A thread borrows a copy for a run, and the latest ones are kept.
class GraphShelf {
 public:
  explicit GraphShelf(const Engine& engine) : engine_(engine) {}

  using Loan = std::unique_ptr<CompiledGraph, std::function<void(CompiledGraph*)>>;
  /// Compiles a copy if none is idle. If memory is short, it drops idle ones and waits for lent ones before it fails.
  Loan borrow(const PlanPtr& plan);

 private:
  struct Copy {
    std::weak_ptr<const BatchPlan> plan;
    std::unique_ptr<CompiledGraph> graph;
  };
  Loan lend(const PlanPtr& plan, std::unique_ptr<CompiledGraph> graph);
  void take_back(Copy copy);

  const Engine& engine_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::list<Copy> idle_;                    ///< Latest first.
  int lent_ = 0;                            ///< Those that are being compiled count too.
  int busiest_ = 1;                         ///< The most that have been lent at once.
  std::weak_ptr<const BatchPlan> cramped_;  ///< The latest of which there was no room for another copy.
  std::shared_future<void> dropping_;       ///< Ready once every copy that was not kept has gone.
};

}  // namespace runner
