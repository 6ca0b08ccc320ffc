#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>

namespace runner {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format without its heavy header.
template <typename... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

}  // namespace runner
