#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "core/base/bytes.h"
#include "core/graph/constant.h"

namespace runner {

/// The files that hold a model's weights. Several threads may use it.
class SideFiles {
 public:
  /// `model` is empty for a model in memory, which can have none.
  explicit SideFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// Maps the file that the model names so. It must lie in the model's folder. No name is the model's own, with
  /// ".weight" added.
  const Bytes& open(std::string_view name) const;
  std::filesystem::path path_of(std::string_view name) const;

  // Of those that have been opened.
  Index bytes() const;
  std::vector<std::filesystem::path> paths() const;
  void add_to(Hasher& hasher) const;

 private:
  std::filesystem::path model_;
  mutable std::mutex mutex_;
  mutable std::map<std::filesystem::path, Bytes> files_;
  mutable std::map<std::string_view, const Bytes*> names_;
};

/// The constants that have been made of a file, which every trace shares. Several threads may use it.
class ConstantCache {
 public:
  /// The constant that `source` gives in the role `variant`. Sources must last as long as the cache.
  ConstantPtr find_or_make(const void* source, Index variant, const std::function<ConstantPtr()>& make) const;
  /// Whether it keeps this constant, which can then be a source.
  bool keeps(const ConstantPtr& constant) const;

 private:
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const void*, Index>, ConstantPtr> constants_;
  mutable std::set<const Constant*> kept_;
};

}  // namespace runner
