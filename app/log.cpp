#define FMT_HEADER_ONLY
#define SPDLOG_FMT_EXTERNAL
#include "app/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdio>
#include <cstring>
#include <mutex>

#include "app/text.h"
#include "runtime/base/error.h"

namespace runner {
namespace {

struct Console {
  Console() { logger.set_pattern("%v"); }

  void clear_status() {
    if (std::exchange(status_shown, false)) std::fputs("\r\033[K", stderr);
  }

  std::mutex mutex;
  spdlog::logger logger{"runner", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  bool status_shown = false;
};

Console& console() {
  static Console instance;
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels[static_cast<std::size_t>(level)];
}

}  // namespace

void set_log_level(LogLevel level) {
  console().logger.set_level(to_spdlog(level));
}

void log_message(LogLevel level, std::string_view message) {
  if (!console().logger.should_log(to_spdlog(level))) return;
  std::string text = level == LogLevel::Error ? "error: " : level == LogLevel::Warning ? "warning: " : "";
  for (const std::string_view line : split(message, '\n')) text += printable(line) + '\n';
  text.pop_back();
  const std::lock_guard lock(console().mutex);
  console().clear_status();
  console().logger.log(to_spdlog(level), spdlog::string_view_t(text));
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
