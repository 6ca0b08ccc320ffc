#include "app/dataset/progress.h"

#include <unistd.h>

#include <cmath>

#include "app/log.h"
#include "core/base/text.h"

namespace runner {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
constexpr std::int64_t kBarWidth = 24;

std::string clock_time(double seconds) {
  const auto whole = std::lround(seconds);
  return whole < 3600 ? format("{}:{:02}", whole / 60, whole % 60)
                      : format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(std::optional<std::int64_t> total, const Options& options)
    : total_(total),
      shows_bar_(!options.quiet && isatty(STDERR_FILENO) != 0 && (total || isatty(STDIN_FILENO) == 0)),
      has_truth_(!options.dataset.truth.empty()) {}

Progress::~Progress() {
  if (shows_bar_) show_status("");
}

void Progress::count(const Record& record) {
  ++done_;
  failed_ += record.error ? 1 : 0;
  resumed_ += record.resumed ? 1 : 0;
  if (!record.place_of_truth && first_unscored_.empty()) first_unscored_ = record.path;
  if (!record.place_of_truth) return;
  ++scored_;
  in_top_1_ += *record.place_of_truth < 1 ? 1 : 0;
  in_top_5_ += *record.place_of_truth < 5 ? 1 : 0;
}

void Progress::refresh() {
  if (!shows_bar_) return;
  if (Clock::now() - drawn_ >= kRedrawInterval) {
    drawn_ = Clock::now();
    const double rate = (done_ - resumed_) / std::chrono::duration<double>(drawn_ - start_).count();
    bar_ = format("{}  {:.1f}/s", done_, rate);
    if (total_ > 0) {
      const std::int64_t filled = kBarWidth * done_ / *total_;
      bar_ = format("[{}{}] {}/{}  {:.1f}/s", std::string(filled, '#'), std::string(kBarWidth - filled, '-'), done_,
                    *total_, rate);
      if (rate > 0) bar_ += format("  {} left", clock_time((*total_ - done_) / rate));
    }
    if (failed_ > 0) bar_ += format("  {} failed", failed_);
  }
  show_status(bar_);
}

void Progress::summarise() const {
  const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  std::string text = format("{} in {:.2f} s ({:.1f}/s): {} ok, {} failed", counted(done_, "item"), seconds,
                            (done_ - resumed_) / seconds, done_ - failed_ - resumed_, failed_);
  if (resumed_ > 0) text += format(", {} already done", resumed_);
  log_note("{}", text);
  if (!has_truth_) return;
  if (scored_ > 0) {
    log_message(LogLevel::Figure, format("accuracy over {}: top-1 {:.2f}%, top-5 {:.2f}%", counted(scored_, "item"),
                                         100.0 * in_top_1_ / scored_, 100.0 * in_top_5_ / scored_));
  }
  if (scored_ == done_) return;
  log_warning("accuracy leaves out {} with no truth or no class scores, first {}", counted(done_ - scored_, "item"),
              printable(first_unscored_));
}

}  // namespace runner
