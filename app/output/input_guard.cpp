#include "app/output/input_guard.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/base/error.h"
#include "tasks/input/sidecar.h"

namespace runner {
namespace {

std::optional<std::pair<std::uint64_t, std::uint64_t>> identity_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

std::vector<std::string> named_by_flags(const Options& options) {
  std::vector<std::string> paths = options.inputs;
  paths.insert(paths.end(), {options.results.labels, options.dataset.list, options.dataset.truth, options.check.expect,
                             options.bench.baseline});
  for (const std::string& model : {options.model, options.results.recogniser}) {
    paths.insert(paths.end(), {model, model + ".weight"});
    std::ranges::copy(sidecar_files(model), std::back_inserter(paths));
  }
  for (const std::string& assignment : options.tensors.files)
    paths.push_back(assignment.substr(assignment.find('=') + 1));
  paths.emplace_back("/dev/stdin");  // It may be redirected from a file.
  return paths;
}

}  // namespace

void InputGuard::refuse(const std::filesystem::path& output) const {
  const auto existing = identity_of(output);
  if (!existing) return;
  std::call_once(listed_, [&] {
    const auto add = [&](std::span<const std::string> paths) {
      for (const std::string& path : paths) {
        if (const auto identity = identity_of(path)) files_.insert(*identity);
      }
    };
    add(named_by_flags(options_));
    add(items_);
  });
  if (files_.contains(*existing)) fail_as_input(output);
}

void fail_as_input(const std::filesystem::path& output) {
  fail(Fault::Usage, "{} is an input, so it can't also be an output", output.string());
}

}  // namespace runner
