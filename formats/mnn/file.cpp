#include "formats/mnn/file.h"

#include "formats/mnn/container.h"

namespace runner::from_mnn {

namespace fs = std::filesystem;

namespace {

/// Fails if the weights are out of proportion to the bytes that hold them.
void check_weights(const File& file) {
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
  summary.side_files = side_files_.paths();
  check_weights(*this);
}

Bytes File::external_piece(const mnn::Op& op, const List<std::int64_t>* external, int piece) const {
  if (piece + 1 >= size_of(external)) return {};
  const std::string_view name = text(op.weight_file());
  const Bytes& side = side_files_.open(name);

  // An offset, then lengths. The verifier doesn't promise that they are aligned.
  Index end = 0, length = 0;
  for (int entry = 0; entry <= piece + 1; ++entry) {
    std::memcpy(&length, external->Data() + entry * sizeof length, sizeof length);
    require(length >= 0, "the place of its weights in the side file is negative");
    if (length > side.size() - end) {
      fail(Fault::BadInput, "weight file {} is too short: it ends after {} bytes, before this layer's weights do",
           side_files_.path_of(name).string(), side.size());
    }
    end += length;
  }
  return {side.owner, side.view.subspan(end - length, length)};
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
    side_files_.add_to(hasher);
    digest_ = hasher.finish();
  });
  return digest_;
}

}  // namespace runner::from_mnn
