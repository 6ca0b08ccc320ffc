#include "runtime/vulkan/background.h"

#include <mutex>
#include <set>

namespace runner {
namespace {

struct RunningThreads {
  std::mutex mutex;
  std::set<std::jthread*> threads;
};

/// It is never destroyed, since a `Background` may belong to a static object.
RunningThreads& running_threads() {
  static RunningThreads& running = *new RunningThreads;
  return running;
}

struct StopAtExit {
  ~StopAtExit() {
    RunningThreads& running = running_threads();
    const std::scoped_lock lock(running.mutex);
    for (std::jthread* thread : running.threads) *thread = {};
  }
};

}  // namespace

Background::Background(std::function<void(const std::stop_token&)> work) : thread_(std::move(work)) {
  static const StopAtExit stop_at_exit;  // Made after the driver was loaded, and so destroyed before it.
  const std::scoped_lock lock(running_threads().mutex);
  running_threads().threads.insert(&thread_);
}

Background::~Background() {
  const std::scoped_lock lock(running_threads().mutex);
  running_threads().threads.erase(&thread_);
}

}  // namespace runner
