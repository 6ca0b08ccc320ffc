#include "core/base/error.h"

namespace runner {
namespace {

/// A name from a file may hold a zero byte, at which `what` would end.
std::string up_to_zero(std::string_view text) {
  return std::string(text.substr(0, text.find('\0')));
}

std::string in_plain_words(const Advice& advice) {
  return advice.setting.empty() ? "" : std::string(advice.text).replace(advice.text.find("{}"), 2, advice.setting);
}

}  // namespace

Error::Error(Fault fault, const std::string& cause, const Advice& advice)
    : std::runtime_error(up_to_zero(cause) + in_plain_words(advice)),
      fault_(fault),
      setting_start_(up_to_zero(cause).size() + advice.text.find("{}")),
      setting_length_(advice.setting.size()) {}

std::string Error::message(const std::function<std::string(std::string_view)>& spell) const {
  std::string text = what();
  if (!has_advice()) return text;
  return text.replace(setting_start_, setting_length_, spell(text.substr(setting_start_, setting_length_)));
}

Error Error::about(std::string_view subject) const {
  const std::string prefix = up_to_zero(subject) + ": ";
  Error named(fault_, prefix + what());
  named.setting_start_ = prefix.size() + setting_start_;
  named.setting_length_ = setting_length_;
  return named;
}

void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(fault, format_arguments(pattern, arguments));
}

}  // namespace runner
