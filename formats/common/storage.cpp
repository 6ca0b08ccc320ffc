#include "formats/common/storage.h"

#include <algorithm>
#include <climits>

#include "core/base/error.h"
#include "core/model/limits.h"

namespace runner {

namespace fs = std::filesystem;

fs::path SideFiles::path_of(std::string_view name) const {
  require(!model_.empty(), "its weights are in a side file, which a model in memory can't have");
  if (name.empty()) return fs::path(model_) += ".weight";

  // The name comes from the model. Links are resolved, so that none can lead out of the folder.
  require(name.size() < PATH_MAX, "a weight file's name is too long");
  bool resolves = name.find('\0') == std::string_view::npos && fs::path(name).is_relative();
  const auto resolved = [&](const fs::path& path) {
    std::error_code error;
    fs::path result = fs::weakly_canonical(path, error);
    resolves &= !error;
    return result;
  };
  const fs::path folder = resolved(model_.has_parent_path() ? model_.parent_path() : "."),
                 relative = fs::path(name).lexically_normal();
  fs::path file = resolved(folder / relative);
  // In Hugging Face's cache, a model and its weights are both links into one other folder.
  const bool beside_model = *relative.begin() != ".." && file.parent_path() == resolved(model_).parent_path();
  const bool inside = std::ranges::mismatch(folder, file).in1 == folder.end() || beside_model;
  require(resolves && inside, "weight file '{}' is outside the model's folder", name);
  return file;
}

const Bytes& SideFiles::open(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  if (const auto known = names_.find(name); known != names_.end()) return *known->second;
  require(std::ssize(names_) < kMaxSideFiles, "the model is past the limit of {} weight files", kMaxSideFiles);
  const fs::path place = path_of(name);
  if (!files_.contains(place)) {
    files_.emplace(place, naming_errors("weight file " + place.string(), [&] { return map_file(place); }));
  }
  return *(names_[name] = &files_.at(place));
}

Index SideFiles::bytes() const {
  const std::lock_guard lock(mutex_);
  Index total = 0;
  for (const auto& [place, file] : files_) total += file.size();
  return total;
}

std::vector<fs::path> SideFiles::paths() const {
  const std::lock_guard lock(mutex_);
  std::vector<fs::path> places;
  places.reserve(files_.size());
  for (const auto& [place, file] : files_) places.push_back(place);
  return places;
}

void SideFiles::add_to(Hasher& hasher) const {
  const std::lock_guard lock(mutex_);
  std::set<const Bytes*> seen;
  for (const auto& [name, file] : names_) {
    if (seen.insert(file).second) hasher.add(digest_of(file->view));
  }
}

ConstantPtr ConstantCache::find_or_make(const void* source, Index variant,
                                        const std::function<ConstantPtr()>& make) const {
  const std::pair key(source, variant);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
  }
  ConstantPtr made = make();  // Unlocked, so that layers can be decoded in parallel.
  const std::lock_guard lock(mutex_);
  const ConstantPtr& kept = constants_.emplace(key, std::move(made)).first->second;
  kept_.insert(kept.get());
  return kept;
}

bool ConstantCache::keeps(const ConstantPtr& constant) const {
  const std::lock_guard lock(mutex_);
  return kept_.contains(constant.get());
}

}  // namespace runner
