#include "app/waiting.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "app/log.h"
#include "core/base/stopwatch.h"

namespace runner {
namespace {

/// It draws from a thread of its own, since one step may take many seconds.
class WaitingLine {
 public:
  void hear(std::string_view activity, std::int64_t done, std::int64_t total) {
    constexpr std::int64_t kWidth = 20;
    const std::scoped_lock lock(mutex_);
    if (line_.empty()) busy_ = {};
    line_ = done < total ? std::string(activity) : "";
    if (done < total && total > 1) {
      line_ += format(" [{:<{}}] {}/{}", std::string(kWidth * done / total, '#'), kWidth, done, total);
    }
    if (line_.empty() && std::exchange(is_shown_, false)) show_status("");
  }

 private:
  void keep_drawing(const std::stop_token& stop) {
    constexpr double kPatienceMs = 1000, kBlinkMs = 200;
    std::unique_lock lock(mutex_);
    while (!ticks_.wait_for(lock, stop, std::chrono::milliseconds(100), [&] { return stop.stop_requested(); })) {
      if (line_.empty() || running_.milliseconds() < kPatienceMs || busy_.milliseconds() < kBlinkMs) continue;
      show_status(format("{}, {:.0f} s", line_, busy_.milliseconds() / 1000));
      is_shown_ = true;
    }
  }

  std::mutex mutex_;
  std::condition_variable_any ticks_;
  Stopwatch running_, busy_;
  std::string line_;
  bool is_shown_ = false;
  std::jthread drawer_{[this](const std::stop_token& stop) { keep_drawing(stop); }};
};

}  // namespace

ProgressListener show_long_waits() {
  if (isatty(STDERR_FILENO) == 0 || !is_logged(LogLevel::Note)) return {};
  return [line = std::make_shared<WaitingLine>()](std::string_view activity, std::int64_t done, std::int64_t total) {
    line->hear(activity, done, total);
  };
}

}  // namespace runner
