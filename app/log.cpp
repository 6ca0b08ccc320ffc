#include "app/log.h"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"

namespace runner {
namespace {

struct Console {
  void clear_status() {
    if (std::exchange(status_shown, false)) std::fputs("\r\033[K", stderr);
  }

  std::mutex mutex;
  std::atomic<LogLevel> level = LogLevel::Note;
  bool status_shown = false;
};

Console& console() {
  static Console instance;
  return instance;
}

bool is_new(const std::string& message) {
  static std::mutex seen_mutex;
  static std::set<std::string> seen;
  const std::lock_guard lock(seen_mutex);
  return seen.insert(message).second;
}

}  // namespace

void set_log_level(LogLevel level) {
  console().level = level;
}

bool is_logged(LogLevel level) {
  return level >= console().level;
}

void log_message(LogLevel level, std::string_view message) {
  if (!is_logged(level)) return;
  std::string text = level == LogLevel::Error ? "error: " : level == LogLevel::Warning ? "warning: " : "";
  for (const std::string_view line : split(message, '\n')) text += printable(line) + '\n';
  const std::lock_guard lock(console().mutex);
  console().clear_status();
  std::fputs(text.c_str(), stderr);
}

void warn_once(const std::string& message) {
  if (is_new(message)) log_warning("{}", message);
}

void note_once(const std::string& message) {
  if (is_new(message)) log_note("{}", message);
}

void show_status(std::string_view line) {
  const std::lock_guard lock(console().mutex);
  std::fputs(format("\r{}\033[K", line).c_str(), stderr);
  console().status_shown = !line.empty();
}

void print(std::string_view text) {
  if (text.empty()) return;
  const std::lock_guard lock(console().mutex);
  console().clear_status();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(Fault::BadInput, "can't write to stdout: {}", std::strerror(errno));
  }
}

}  // namespace runner
