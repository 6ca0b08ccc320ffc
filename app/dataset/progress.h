#pragma once

#include <chrono>

#include "app/dataset/job.h"

namespace runner {

/// Counts a dataset's records, for a bar on a terminal and a summary at the end.
class Progress {
 public:
  /// `total` is unknown for stdin.
  Progress(std::optional<std::int64_t> total, const Options& options);
  ~Progress();

  void count(const Record& record);
  /// Draws the bar again, since any output erases it.
  void refresh();
  void summarise() const;
  std::int64_t failures() const { return failed_; }
  /// There is a truth, and none of the items that ran has a class in it.
  bool truth_went_unused() const { return has_truth_ && scored_ == 0 && done_ > failed_ + resumed_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::int64_t> total_;
  bool shows_bar_, has_truth_;
  std::string bar_, first_unscored_;
  Clock::time_point start_ = Clock::now(), drawn_ = start_;
  std::int64_t done_ = 0, failed_ = 0, resumed_ = 0;
  std::int64_t scored_ = 0, in_top_1_ = 0, in_top_5_ = 0;
};

}  // namespace runner
