#include "formats/onnx/operators.h"

#include <algorithm>

namespace runner::from_onnx {
namespace {

/// Before opset 7, these broadcast in another way, or had other inputs and attributes.
bool is_early_form(const FileNode& node) {
  constexpr std::string_view kChanged[] = {"Cast", "GRU", "LSTM", "PRelu", "RNN", "Reshape", "Tile", "Upsample"};
  return node.opset < 7 && (std::ranges::count(kChanged, node.type) > 0 ||
                            (node.find("broadcast") != nullptr && node.find("axis") != nullptr));
}

}  // namespace

std::vector<Family> all_families() {
  return {source_family(),     window_family(),     sampling_family(),      matrix_family(),    attention_family(),
          arithmetic_family(), activation_family(), normalisation_family(), reduction_family(), movement_family(),
          indexing_family(),   recurrent_family(),  control_flow_family(),  signal_family(),    quantised_family(),
          block_family(),      fused_family()};
}

const Operator* find_operator(std::string_view type) {
  static const auto by_type = [] {
    std::unordered_map<std::string_view, const Operator*> rows;
    for (const Family& family : all_families()) {
      for (const Operator& row : family.operators) rows.emplace(row.type, &row);
    }
    return rows;
  }();
  const auto found = by_type.find(type);
  return found != by_type.end() ? found->second : nullptr;
}

std::string unsupported_kind(const FileNode& node) {
  if (node.function != nullptr) return "";
  if (node.row == nullptr) return node.type.empty() ? "an op with no type" : node.full_type().substr(0, 100);
  if (node.domain.empty() && node.opset > kNewestOpset)
    return format("opset {}, which is newer than {}", node.opset, kNewestOpset);
  if (node.domain.empty() && is_early_form(node)) return format("{} (of opset {})", node.type, node.opset);
  const std::string variant = node.row->unsupported_variant != nullptr ? node.row->unsupported_variant(node) : "";
  return variant.empty() ? variant : format("{} ({})", node.row->type, variant);
}

}  // namespace runner::from_onnx
