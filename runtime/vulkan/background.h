#pragma once

#include <functional>
#include <thread>

namespace runner {

/// Work in the driver, on a thread of its own. It is asked to stop, and awaited, when this goes, or else before the
/// driver's exit handlers run.
class Background {
 public:
  explicit Background(std::function<void(const std::stop_token&)> work);
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

 private:
  std::jthread thread_;
};

}  // namespace runner
