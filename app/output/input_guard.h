#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <span>

#include "app/options.h"

namespace runner {

/// Keeps a command from writing over a file that it reads, by whatever name or link. Several threads may use it.
class InputGuard {
 public:
  /// Guards the models, the files that their sidecars and the flags name, and `items`. Both arguments must outlive it.
  explicit InputGuard(const Options& options, std::span<const std::string> items = {})
      : options_(options), items_(items) {}

  /// Fails with `Fault::Usage` if `output` is one of them.
  void refuse(const std::filesystem::path& output) const;

 private:
  const Options& options_;
  std::span<const std::string> items_;
  // Inputs are looked up only when an output exists already, since a dataset may have millions.
  mutable std::once_flag listed_;
  mutable std::set<std::pair<std::uint64_t, std::uint64_t>> files_;  ///< Devices and inodes.
};

[[noreturn]] void fail_as_input(const std::filesystem::path& output);

}  // namespace runner
