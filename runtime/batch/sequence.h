#pragma once

#include <condition_variable>
#include <set>

#include "runtime/batch/device_pool.h"
#include "runtime/batch/feed.h"
#include "runtime/batch/tail.h"
#include "runtime/engine/stateful_session.h"

namespace runner {

/// A stateful model's items. Threads prepare them side by side, and then run them one at a time, in the order in which
/// they took their turns.
class Sequence {
 public:
  /// Fails with `Fault::Usage` if the pool has several devices.
  /// With `refuses_nonfinite`, an item that gives NaN or infinity doesn't count towards the state.
  Sequence(const StatefulModel& model, const DevicePool& devices, const Listener& warn, bool refuses_nonfinite);

  /// A place in the order, which is given up when it is destroyed.
  using Turn = std::shared_ptr<const Index>;
  Turn take_turn();

  /// Both wait for the earlier turns.
  Outcome run(Turn turn, std::span<const Feed> item, std::span<const std::string> wanted = {});
  void with_session(Turn turn, const std::function<void(StatefulSession&)>& action);

 private:
  DevicePool::Member& member_;
  StatefulSession session_;
  bool refuses_nonfinite_;

  std::mutex mutex_;  ///< Guards the rest.
  std::condition_variable turn_ended_;
  std::set<Index> turns_;
  Index issued_ = 0;
};

}  // namespace runner
