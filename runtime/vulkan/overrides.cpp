#include "runtime/vulkan/overrides.h"

#include <algorithm>
#include <charconv>

#include "core/base/error.h"

namespace runner {
namespace {

constexpr std::pair<std::string_view, bool Overrides::*> kSwitches[] = {
    {"no-matrix", &Overrides::no_matrix},
    {"no-quads", &Overrides::no_quads},
    {"no-portable-quads", &Overrides::no_portable_quads},
    {"no-narrow", &Overrides::no_narrow},
    {"no-subgroups", &Overrides::no_subgroups},
    {"no-dot", &Overrides::no_dot},
    {"no-bfloat", &Overrides::no_bfloat},
    {"no-host-visible", &Overrides::no_host_visible},
    {"no-import", &Overrides::no_import},
    {"winograd", &Overrides::winograd},
    {"no-winograd", &Overrides::no_winograd},
    {"patches", &Overrides::patches},
    {"no-patches", &Overrides::no_patches},
    {"emulate-quads", &Overrides::emulate_quads},
    {"pretend-gpu", &Overrides::pretend_gpu},
    {"pretend-integrated", &Overrides::pretend_integrated},
    {"statistics", &Overrides::statistics},
    {"validate", &Overrides::validate},
    {"poison", &Overrides::poison},
};

constexpr std::pair<std::string_view, Index Overrides::*> kNumbers[] = {
    {"max-groups", &Overrides::max_groups},   {"max-threads", &Overrides::max_threads},
    {"max-buffers", &Overrides::max_buffers}, {"max-shared", &Overrides::max_shared},
    {"max-binding", &Overrides::max_binding}, {"max-allocation", &Overrides::max_allocation},
    {"work-budget", &Overrides::work_budget}, {"lose-at", &Overrides::lose_at},
    {"hang-at", &Overrides::hang_at},         {"fail-allocation-at", &Overrides::fail_allocation_at},
};

/// Removes the text up to `separator` and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

bool apply(std::string_view word, Overrides& overrides) {
  for (const auto& [name, member] : kSwitches) {
    if (word == name) return overrides.*member = true;
  }
  const std::string_view key = take_until(word, '=');
  if (key == "corrupt") return !overrides.corrupt.assign(word).empty();
  if (key == "family") {
    overrides.family = family_named(word);
    return overrides.family != nullptr;
  }
  for (const auto& [name, member] : kNumbers) {
    if (key != name) continue;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), overrides.*member);
    return error == std::errc() && end == word.end() && overrides.*member > 0;
  }
  return false;
}

}  // namespace

Overrides parse_overrides(std::string_view text) {
  Overrides overrides;
  while (!text.empty()) {
    const std::string_view word = take_until(text, ',');
    if (!word.empty() && !apply(word, overrides)) fail(Fault::Usage, "'{}' is not a valid device override", word);
  }
  return overrides;
}

}  // namespace runner
