#include "app/spelling.h"

#include <algorithm>

#include "core/base/text.h"

namespace runner {
namespace {

std::string flag_for(std::string_view setting) {
  if (setting == "input") return "-i";
  std::string flag = "--" + std::string(setting);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

}  // namespace

std::string explain(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours == nullptr) return error.what();
  const bool doctor_helps = ours->fault() == Fault::NoDevice && !ours->has_advice();
  return ours->message(flag_for) + (doctor_helps ? "; `runner doctor` says more" : "");
}

std::string as_flags(const Preprocessing& preprocessing) {
  std::vector<std::string> words;
  for (const auto& [setting, value] : settings_of(preprocessing)) words.insert(words.end(), {flag_for(setting), value});
  return join(words, " ");
}

}  // namespace runner
