#include "runtime/model/file.h"

#include <algorithm>

#include "runtime/model/container.h"

namespace runner {

using namespace importer;
namespace fs = std::filesystem;

Model::File::File(Bytes content, fs::path location, const LoadOptions& load_options)
    : bytes(std::move(content)), path(std::move(location)), options(load_options), net(verified_net(bytes.view)) {
  check_limits(net);
  main = main_scope(net);
  for (const mnn::Subgraph* graph : each(net.subgraphs())) {
    subgraphs.emplace(text(graph->name()), subgraph_scope(*graph));
  }
  summary = summarise(*this);
}

fs::path Model::File::side_file_path(std::string_view name) const {
  require(!path.empty(), "its weights are in a side file, which a model in memory can't have");
  if (name.empty()) return fs::path(path) += ".weight";

  // The name comes from the model. Links are resolved, so that none can lead out of the folder.
  std::error_code folder_error, file_error;
  const fs::path folder = fs::weakly_canonical(path.has_parent_path() ? path.parent_path() : ".", folder_error);
  fs::path file = fs::weakly_canonical(folder / name, file_error);
  const bool inside = !folder_error && !file_error && name.find('\0') == std::string_view::npos &&
                      fs::path(name).is_relative() && std::ranges::mismatch(folder, file).in1 == folder.end();
  require(inside, "weight file '{}' is outside the model's folder", name);
  return file;
}

Bytes Model::File::external_piece(const mnn::Op& op, const List<std::int64_t>* external, int piece) const {
  if (piece + 1 >= size_of(external)) return {};
  const std::string_view name = text(op.weight_file());

  const std::lock_guard lock(mutex_);
  if (!side_files_.contains(name)) {
    const fs::path side_path = side_file_path(name);
    side_files_[name] = naming_errors("weight file " + side_path.string(), [&] { return map_file(side_path); });
  }
  const Bytes& side = side_files_[name];

  // An offset, then lengths. The verifier doesn't promise that they are aligned.
  Index end = 0, length = 0;
  for (int entry = 0; entry <= piece + 1; ++entry) {
    std::memcpy(&length, external->Data() + entry * sizeof length, sizeof length);
    require(length >= 0, "the place of its weights in the side file is negative");
    if (length > side.size() - end) {
      fail(Fault::BadInput, "weight file {} is too short: it ends after {} bytes, before this layer's weights do",
           side_file_path(name).string(), side.size());
    }
    end += length;
  }
  return {side.owner, side.view.subspan(end - length, length)};
}

ConstantPtr Model::File::constant(const void* source, Index variant, const std::function<ConstantPtr()>& make) const {
  const std::pair key(source, variant);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
  }
  ConstantPtr made = make();  // Unlocked, so that layers can be decoded in parallel.
  const std::lock_guard lock(mutex_);
  return constants_.emplace(key, std::move(made)).first->second;
}

const Scope& Model::File::subgraph(std::string_view name) const {
  const auto found = subgraphs.find(name);
  require(found != subgraphs.end(), "subgraph '{}' is missing", name);
  return found->second;
}

const Digest& Model::File::digest() const {
  std::call_once(digested_once_, [this] {
    Hasher hasher;
    hasher.add(digest_of(bytes.view), options.random_weights.has_value(), options.random_weights.value_or(0));
    const std::lock_guard lock(mutex_);
    for (const auto& [name, side] : side_files_) hasher.add(digest_of(side.view));
    digest_ = hasher.finish();
  });
  return digest_;
}

}  // namespace runner
