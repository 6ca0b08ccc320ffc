#pragma once

#include <stdexcept>
#include <string>

#include "runtime/base/format.h"

namespace runner {

/// What went wrong. The values are the process's exit codes.
enum class Fault {
  Mismatch = 1,  ///< Wrong or non-finite numbers.
  Usage = 2,
  BadInput = 3,     ///< A model or input that is bad or past a limit, or an output that can't be written.
  Unsupported = 4,  ///< A valid model that we can't run.
  NoDevice = 5,
  DeviceFailed = 6,  ///< Lost, timed out or out of memory.
  SomeItemsFailed = 7,
  Internal = 70,
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

[[noreturn]] void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw_error(fault, pattern, fmt::make_format_args(arguments...));
}

/// Checks something that a model or an input claims.
template <typename... Args>
void require(bool condition, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (!condition) throw_error(Fault::BadInput, pattern, fmt::make_format_args(arguments...));
}

/// Runs `action`, and puts `subject` (a file, a node) in front of any error's message.
template <typename Action>
decltype(auto) naming_errors(std::string_view subject, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", subject, error.what());
  }
}

}  // namespace runner
