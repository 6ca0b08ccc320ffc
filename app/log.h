#pragma once

#include <cstdint>

#include "core/base/format.h"

// Results go to stdout, and everything else to stderr. All of these may be called from any thread.
namespace runner {

enum class LogLevel : std::uint8_t {
  Detail,
  Note,
  Warning,
  Figure,  ///< One that was asked for, and so survives --quiet.
  Error,
};

/// Messages below `level` are dropped.
void set_log_level(LogLevel level);
bool is_logged(LogLevel level);
/// Control characters other than line feeds are escaped.
void log_message(LogLevel level, std::string_view message);

template <typename... Args>
void log_detail(fmt::format_string<Args...> pattern, Args&&... arguments) {
  log_message(LogLevel::Detail, format_arguments(pattern, fmt::make_format_args(arguments...)));
}
template <typename... Args>
void log_note(fmt::format_string<Args...> pattern, Args&&... arguments) {
  log_message(LogLevel::Note, format_arguments(pattern, fmt::make_format_args(arguments...)));
}
template <typename... Args>
void log_warning(fmt::format_string<Args...> pattern, Args&&... arguments) {
  log_message(LogLevel::Warning, format_arguments(pattern, fmt::make_format_args(arguments...)));
}

/// Logs each distinct warning or note once.
void warn_once(const std::string& message);
void note_once(const std::string& message);

/// Shows a line on stderr that the next output of any kind replaces. Only for terminals.
void show_status(std::string_view line);

/// Writes to stdout at once. Fails with `Fault::BadInput` if it can't. Pass users' text through `printable` first.
void print(std::string_view text);

}  // namespace runner
