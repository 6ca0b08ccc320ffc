#include "formats/mnn/operators.h"

namespace runner::from_mnn {

std::vector<Family> all_families() {
  return {source_family(),    convolution_family(),  pooling_family(),     sampling_family(),      matrix_family(),
          language_family(),  arithmetic_family(),   activation_family(),  normalisation_family(), reduction_family(),
          shape_family(),     slicing_family(),      movement_family(),    indexing_family(),      recurrent_family(),
          detection_family(), control_flow_family(), tensor_list_family(), lowered_family(),       int8_family(),
          uint8_family()};
}

const Operator* find_operator(OpType type) {
  static const auto by_type = [] {
    std::unordered_map<OpType, const Operator*> rows;
    for (const Family& family : all_families()) {
      for (const Operator& row : family.operators) rows.emplace(row.type, &row);
    }
    return rows;
  }();
  const auto found = by_type.find(type);
  return found != by_type.end() ? found->second : nullptr;
}

std::string unsupported_kind(const mnn::Op& op) {
  const Operator* row = find_operator(op.type());
  if (row == nullptr) {
    // The converter passes on ops that it doesn't know, under their names in the source framework.
    const std::string_view original = text(or_defaults(op.parameters_as_Attributes()).kind()).substr(0, 100);
    return original.empty() ? type_name(op) : format("{} ({})", type_name(op), original);
  }
  const std::string variant = row->unsupported_variant != nullptr ? row->unsupported_variant(op) : "";
  return variant.empty() ? variant : format("{} ({})", type_name(op), variant);
}

}  // namespace runner::from_mnn
