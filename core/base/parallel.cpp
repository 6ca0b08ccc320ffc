#include "core/base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace runner {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto noting_failure = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  const auto drain = [&] {
    noting_failure([&] {
      for (std::size_t index = next++; index < count && !failed.test(); index = next++) work(index);
    });
  };
  // The first helper starts the others, and only while work is left. So work that turns out to be cached costs one.
  const std::size_t threads = std::min<std::size_t>(count, usable_cores());
  const auto recruit_and_drain = [&] {
    std::vector<std::jthread> helpers;
    noting_failure([&] {
      while (helpers.size() + 2 < threads && next < count) helpers.emplace_back(drain);
    });
    drain();
  };
  {
    const std::jthread first_helper = threads > 1 ? std::jthread(recruit_and_drain) : std::jthread();
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace runner
