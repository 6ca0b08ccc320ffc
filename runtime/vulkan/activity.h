#pragma once

#include <mutex>

#include "runtime/vulkan/device.h"

namespace runner {

/// Tells `DeviceOptions::on_progress` of some steps of work, from any thread. They count as done when it goes.
class Activity {
 public:
  Activity(const DeviceOptions& options, std::string_view name, Index steps)
      : listener_(steps > 0 ? options.on_progress : nullptr), name_(name), steps_(steps) {
    advance(0);
  }
  ~Activity() { advance(steps_); }

  void advance(Index steps = 1) {
    const std::scoped_lock lock(mutex_);
    done_ = std::min(done_ + steps, steps_);
    if (listener_) listener_(name_, done_, steps_);
  }

 private:
  ProgressListener listener_;
  std::string_view name_;
  Index steps_, done_ = 0;
  std::mutex mutex_;
};

}  // namespace runner
