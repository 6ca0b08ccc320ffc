#pragma once

#include "formats/mnn/layer.h"

// The table of MNN's ops. To add one, write its function in its family's file under ops/, and a row in that file's
// table.
namespace runner::from_mnn {

struct Operator {
  OpType type;
  void (*import)(Layer& layer);
  /// What users should know. docs/operators.md is made from these.
  std::string_view notes = {};
  /// For ops with variants that we can't run: gives the variant's name, or nothing.
  std::string (*unsupported_variant)(const mnn::Op& op) = nullptr;
};

struct Family {
  std::string_view title;
  std::span<const Operator> operators;
};

Family activation_family();
Family arithmetic_family();
Family control_flow_family();
Family convolution_family();
Family detection_family();
Family indexing_family();
Family int8_family();
Family language_family();
Family lowered_family();
Family matrix_family();
Family movement_family();
Family normalisation_family();
Family pooling_family();
Family recurrent_family();
Family reduction_family();
Family sampling_family();
Family shape_family();
Family slicing_family();
Family source_family();
Family tensor_list_family();
Family uint8_family();

std::vector<Family> all_families();
/// Null for a type that has no row.
const Operator* find_operator(OpType type);
/// Empty if we can run the op. Otherwise its type, with the variant if that is the trouble.
std::string unsupported_kind(const mnn::Op& op);

/// Gives unannotated tensors the annotations of their neighbours, across ops that keep a tensor's range.
void spread_annotations(Scope& scope);
/// Imports any op of a graph whose tensors carry quantisation annotations.
void import_annotated(Layer& layer);

}  // namespace runner::from_mnn
