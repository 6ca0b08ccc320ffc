#pragma once

#include <condition_variable>
#include <list>

#include "runtime/batch/batch_plan.h"
#include "runtime/batch/device_pool.h"

namespace runner {

struct BatchSettings {
  Index size = 1;
  bool automatic = true;  ///< The size is only a bound, and shrinks to suit the model and the device's memory.
  int lanes_per_device = 1;
  Listener explain;  ///< Told how items will be batched.
};

/// What became of one item.
struct Outcome {
  std::vector<Tensor> outputs;
  std::vector<AxisOrder> orders;
  std::exception_ptr failure;
  /// Some value in its batch overflowed fp16. Running it again alone keeps it from depending on its neighbours.
  bool must_run_alone = false;
};

/// Gathers items from many threads into batches, and runs them.
///
/// A lane is one compiled copy of a plan. While one lane is on the device, threads copy their items straight into the
/// mapped inputs of another, so the only serial work for an item is to reserve its place.
class Batcher {
 public:
  /// It is called on a lane's thread, so it should be quick.
  using Finished = std::function<void(Outcome)>;

  Batcher(const Model& model, std::vector<std::string> wanted, const DevicePool& devices, BatchSettings settings);
  ~Batcher();

  /// Calls `finished` once, unless it throws. Waits while every lane is busy.
  void add(std::span<const Feed> item, Finished finished);
  /// Starts the batch that is being filled, if there is one.
  void flush();
  /// Runs an item on this thread, in no batch.
  Outcome run_alone(std::span<const Feed> item);

 private:
  struct Lane;
  struct Shapes;
  using Plan = std::shared_ptr<const BatchPlan>;
  using Lock = std::unique_lock<std::mutex>;

  Plan plan_for(std::span<const Feed> item);
  void shrink_batches_below(Index size);
  void note_shortage(const Plan& plan, Index items);

  Lane* lane_with_room(Lock& lock, const Plan& plan, Index picture_bytes);
  bool prepare(Lock& lock, Lane& lane, const Plan& plan);
  void seal_open_lane();
  void serve(Lane& lane);

  const Model& model_;
  const std::vector<std::string> wanted_;
  const DevicePool& devices_;
  std::atomic<std::size_t> next_device_ = 0;

  std::mutex plans_mutex_;  ///< Guards the next two. It may be taken while holding `mutex_`.
  BatchSettings settings_;
  std::list<Shapes> shapes_;  ///< Latest first.

  std::mutex mutex_;  ///< Guards the rest, and the lanes' states.
  std::condition_variable lane_freed_;
  std::list<Lane> lanes_;
  Lane* open_ = nullptr;
  bool closing_ = false;
};

}  // namespace runner
