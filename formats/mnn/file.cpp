#include "formats/mnn/file.h"

#include <algorithm>
#include <climits>
#include <set>

#include "formats/mnn/container.h"

namespace runner::from_mnn {

namespace fs = std::filesystem;

namespace {

/// Fails if the weights are out of proportion to the bytes that hold them.
GraphBuilder::Allowance allowance_of(const File& file) {
  Index weights = 0, weight_bytes = 0;
  for (const ModelLayer& layer : file.summary.layers) {
    weights += layer.weight_count;
    weight_bytes += layer.weight_bytes;
  }
  const Index stored = file.stored_bytes(), base = file.options.allowance;
  require(weight_bytes <= most_used_bytes(stored),
          "its layers use the same weights many times, past the limit of {} bytes", most_used_bytes(stored));
  const Index most_weights = 4 * base + 16 * stored;
  require(weights <= most_weights, "its {} weights are past the limit of {} for a model of {} bytes", weights,
          most_weights, stored);
  return {.folding = base / 2 + proportionate_folding(stored), .needed = base + stored};
}

}  // namespace

File::File(Bytes content, fs::path location, const LoadOptions& load_options)
    : bytes(std::move(content)), path(std::move(location)), options(load_options), net(verified_net(bytes.view)) {
  check_limits(net);
  main = main_scope(net, options.warn);
  Index region_operands = main.region_operands;
  for (const mnn::Subgraph* graph : each(net.subgraphs())) {
    Scope scope = subgraph_scope(*graph);
    check_operand_count(region_operands += scope.region_operands);
    subgraphs.emplace(text(graph->name()), std::move(scope));
  }
  summary = summarise(*this);
  allowance = allowance_of(*this);
}

fs::path File::side_file_path(std::string_view name) const {
  require(!path.empty(), "its weights are in a side file, which a model in memory can't have");
  if (name.empty()) return fs::path(path) += ".weight";

  // The name comes from the model. Links are resolved, so that none can lead out of the folder.
  require(name.size() < PATH_MAX, "a weight file's name is too long");
  std::error_code folder_error, file_error;
  const fs::path folder = fs::weakly_canonical(path.has_parent_path() ? path.parent_path() : ".", folder_error);
  fs::path file = fs::weakly_canonical(folder / fs::path(name).lexically_normal(), file_error);
  const bool inside = !folder_error && !file_error && name.find('\0') == std::string_view::npos &&
                      fs::path(name).is_relative() && std::ranges::mismatch(folder, file).in1 == folder.end();
  require(inside, "weight file '{}' is outside the model's folder", name);
  return file;
}

const Bytes& File::side_file(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  if (const auto known = side_names_.find(name); known != side_names_.end()) return *known->second;
  require(std::ssize(side_names_) < kMaxSideFiles, "the model is past the limit of {} weight files", kMaxSideFiles);
  const fs::path place = side_file_path(name);
  if (!side_files_.contains(place)) {
    side_files_.emplace(place, naming_errors("weight file " + place.string(), [&] { return map_file(place); }));
  }
  return *(side_names_[name] = &side_files_.at(place));
}

Index File::stored_bytes() const {
  const std::lock_guard lock(mutex_);
  Index total = bytes.size();
  for (const auto& [place, side] : side_files_) total += side.size();
  return total;
}

Bytes File::external_piece(const mnn::Op& op, const List<std::int64_t>* external, int piece) const {
  if (piece + 1 >= size_of(external)) return {};
  const std::string_view name = text(op.weight_file());
  const Bytes& side = side_file(name);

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

ConstantPtr File::constant(const void* source, Index variant, const std::function<ConstantPtr()>& make) const {
  const std::pair key(source, variant);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = constants_.find(key); found != constants_.end()) return found->second;
  }
  ConstantPtr made = make();  // Unlocked, so that layers can be decoded in parallel.
  const std::lock_guard lock(mutex_);
  return constants_.emplace(key, std::move(made)).first->second;
}

const Scope& File::subgraph(std::string_view name) const {
  const auto found = subgraphs.find(name);
  require(found != subgraphs.end(), "subgraph '{}' is missing", name);
  return found->second;
}

const Digest& File::digest() const {
  std::call_once(digested_once_, [this] {
    Hasher hasher;
    hasher.add(digest_of(bytes.view), options.random_weights.has_value(), options.random_weights.value_or(0));
    if (options.seed != 0) hasher.add(options.seed);  // Stored digests without a seed stay valid.
    const std::lock_guard lock(mutex_);
    std::set<const Bytes*> seen;
    for (const auto& [name, side] : side_names_) {
      if (seen.insert(side).second) hasher.add(digest_of(side->view));
    }
    digest_ = hasher.finish();
  });
  return digest_;
}

}  // namespace runner::from_mnn
