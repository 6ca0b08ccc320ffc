#include "app/spelling.h"

#include <algorithm>

#include "core/base/text.h"

namespace runner {
namespace {

std::string flag_for(std::string_view setting) {
  if (setting == "runner doctor") return "`runner doctor`";
  if (setting == "shared") return "-i";
  if (setting == "shapes") return "--shape";
  if (setting == "timeout_seconds") return "--timeout";
  std::string flag = "--" + std::string(setting);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

}  // namespace

std::string explain(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours == nullptr ? error.what() : ours->message(flag_for);
}

std::string as_flags(const Preprocessing& preprocessing) {
  std::vector<std::string> words;
  for (const auto& [setting, value] : settings_of(preprocessing)) words.insert(words.end(), {flag_for(setting), value});
  return join(words, " ");
}

}  // namespace runner
