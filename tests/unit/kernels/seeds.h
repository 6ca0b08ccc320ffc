#pragma once

#include <cstdlib>
#include <ranges>
#include <string>

namespace runner::kernel_test {

/// From 1 to `count`, unless RUNNER_TEST_SEEDS=FIRST-LAST names others.
inline std::ranges::iota_view<int, int> test_seeds(int count) {
  const char* chosen = std::getenv("RUNNER_TEST_SEEDS");
  if (chosen == nullptr) return std::views::iota(1, count + 1);
  std::size_t dash = 0;
  const int first = std::stoi(chosen, &dash);
  return std::views::iota(first, std::stoi(std::string(chosen).substr(dash + 1)) + 1);
}

}  // namespace runner::kernel_test
