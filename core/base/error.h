#pragma once

#include "core/base/fault.h"
#include "core/base/format.h"

namespace runner {

[[noreturn]] void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw_error(fault, pattern, fmt::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void fail(Fault fault, const Advice& advice, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Error(fault, format_arguments(pattern, fmt::make_format_args(arguments...)), advice);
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
    throw error.about(subject);
  }
}

}  // namespace runner
