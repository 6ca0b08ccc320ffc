#pragma once

#include "formats/onnx/layer.h"

// The table of ONNX's ops. To add one, write its function in its family's file under ops/, and a row in that file's
// table.
namespace runner::from_onnx {

/// Of ONNX's own domain. A later one may have changed what an op means.
inline constexpr Index kNewestOpset = 29;

struct Operator {
  std::string_view type;  ///< As `FileNode::full_type`.
  void (*import)(Layer& layer);
  /// What users should know. docs/operators.md is made from these.
  std::string_view notes = {};
  /// For ops with variants that we can't run: gives the variant's name, or nothing.
  std::string (*unsupported_variant)(const FileNode& node) = nullptr;
};

struct Family {
  std::string_view title;
  std::span<const Operator> operators;
};

Family activation_family();
Family arithmetic_family();
Family attention_family();
Family block_family();
Family control_flow_family();
Family fused_family();
Family indexing_family();
Family matrix_family();
Family movement_family();
Family normalisation_family();
Family quantised_family();
Family recurrent_family();
Family reduction_family();
Family sampling_family();
Family signal_family();
Family source_family();
Family window_family();

std::vector<Family> all_families();
/// Null for a type that has no row.
const Operator* find_operator(std::string_view type);
/// Empty if we can run the node. Otherwise its type, with the variant if that is the trouble.
std::string unsupported_kind(const FileNode& node);

}  // namespace runner::from_onnx
