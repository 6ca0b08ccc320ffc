#pragma once

#include <deque>
#include <thread>

#include "runtime/batch/device_pool.h"
#include "runtime/batch/graph_shelf.h"
#include "runtime/batch/sequence.h"

namespace runner {

/// Gathers items from many threads into batches, and runs them.
///
/// Items wait in a group for each set of shapes. A lane is a thread that takes a full group, uploads it, runs it and
/// hands out its results. With several lanes, one's transfers overlap another's kernels.
class Batcher {
 public:
  /// It is called on a lane's thread, so it should be quick. For a model with host steps, `add` itself calls it.
  using Finished = std::function<void(Outcome)>;

  Batcher(const Model& model, std::vector<std::string> wanted, const DevicePool& devices,
          const BatchSettings& settings);
  /// Items that still wait are dropped.
  ~Batcher();

  /// Null unless the model is stateful. Its items are never batched, and run in the order of their turns.
  Sequence* sequence() const { return sequence_.get(); }
  Sequence::Turn take_turn() const;

  /// Calls `finished` once, unless it throws. Waits while the lanes are behind.
  void add(std::span<const Feed> item, Finished finished, Sequence::Turn turn = nullptr);
  /// Starts every group, full or not.
  void flush();
  /// Between these two, a lane with nothing else to do starts the oldest group, full or not. They nest.
  void begin_hurry();
  void end_hurry();

  /// Runs an item on this thread, in no batch. It throws any failure.
  Outcome run(std::span<const Feed> item);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Waiting {
    std::vector<Feed> feeds;
    Finished finished;
  };
  struct Group {
    Digest key;
    PlanPtr plan;
    Index opened_at = 0;  ///< In `added_bytes_`.
    Index picture_bytes = 0;
    std::vector<Waiting> items;
  };
  /// A device of the pool.
  struct Site {
    explicit Site(DevicePool::Member& device) : member(device), shelf(device.engine) {}

    DevicePool::Member& member;
    GraphShelf shelf;
    std::atomic<int> busy_lanes = 0;
  };

  Site& next_site();
  void serve(Site& site);
  void run_group(Site& site, const Group& group, Pace pace, std::vector<Outcome>& outcomes);
  Outcome run_alone(Site& site, std::span<const Feed> item);
  void start(std::list<Group>::iterator group);

  const int lanes_per_device_;
  const std::vector<std::string> wanted_;
  Planner planner_;
  std::unique_ptr<Sequence> sequence_;
  const DevicePool& devices_;
  std::once_flag opened_;
  std::deque<Site> sites_;
  std::atomic<std::size_t> turn_ = 0;

  std::mutex mutex_;  ///< Guards the rest.
  std::condition_variable work_added_, work_taken_;
  std::list<Group> filling_, started_;  ///< Oldest first.
  Index added_bytes_ = 0;               ///< Of all items so far.
  int hurried_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> lanes_;
};

}  // namespace runner
