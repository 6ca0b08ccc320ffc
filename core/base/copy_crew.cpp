#include "core/base/copy_crew.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "core/base/parallel.h"
#include "core/base/stopwatch.h"

namespace runner {
namespace {

constexpr std::size_t kWordsPerPart = std::size_t{1} << 15;
constexpr std::size_t kLeastSharedWords = std::size_t{1} << 18;
/// This many fill the fastest bus.
constexpr unsigned kMostCopiers = 8;
/// Waking a thread takes as long as copying a megabyte. So helpers stay awake between runs that follow this closely,
/// if there are cores to spare.
constexpr double kLingerMs = 1;

struct SharedCopy {
  void take_parts() {
    for (std::size_t first = next.fetch_add(kWordsPerPart); first < words; first = next.fetch_add(kWordsPerPart)) {
      copy(first, std::min(kWordsPerPart, words - first));
    }
  }

  std::size_t words;
  const std::function<void(std::size_t, std::size_t)>& copy;
  std::atomic<std::size_t> next = 0;
};

/// The caller never waits for a helper to arrive, so a copy also ends where there is none, as after a fork.
class CopyCrew {
 public:
  CopyCrew() {
    const unsigned cores = usable_cores(), copiers = std::min(cores, std::clamp(cores / 2, 2U, kMostCopiers));
    const double linger_ms = cores >= 2 * copiers ? kLingerMs : 0;
    for (unsigned i = 1; i < copiers; ++i) std::thread([this, linger_ms] { help(linger_ms); }).detach();
  }

  void share(SharedCopy& job) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return job.take_parts();
    job_ = &job;
    ++calls_;
    calls_.notify_all();
    job.take_parts();
    job_ = nullptr;
    while (visitors_ > 0) std::this_thread::yield();
  }

 private:
  [[noreturn]] void help(double linger_ms) {
    for (unsigned answered = 0;;) {
      for (const Stopwatch idle; calls_ == answered && idle.milliseconds() < linger_ms;) std::this_thread::yield();
      calls_.wait(answered);
      answered = calls_;
      ++visitors_;
      if (SharedCopy* job = job_) job->take_parts();
      --visitors_;
    }
  }

  std::mutex turn_;
  std::atomic<SharedCopy*> job_ = nullptr;
  std::atomic<unsigned> calls_ = 0;
  std::atomic<int> visitors_ = 0;  ///< Helpers that may be looking at the job.
};

}  // namespace

void copy_in_parts(std::size_t words, const std::function<void(std::size_t, std::size_t)>& copy) {
  if (words == 0) return;
  if (words < kLeastSharedWords) return copy(0, words);
  static auto* const crew = new CopyCrew;  // Its threads last as long as the process.
  SharedCopy job{words, copy};
  crew->share(job);
}

}  // namespace runner
