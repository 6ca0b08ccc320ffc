#pragma once

#include <span>
#include <unordered_map>

#include "formats/mnn/fields.h"

namespace runner::from_mnn {

/// The ops that some tensors need, in executable order.
struct Schedule {
  std::vector<const mnn::Op*> ops;
  std::vector<int> last_use;  ///< For each tensor, a position in `ops`. Results are used past the end.
};

/// The main graph or a subgraph. Each numbers its own tensors, and all of its ops' tensor ids are in range.
struct Scope {
  std::vector<const mnn::Op*> ops;
  std::vector<std::string_view> tensor_names;
  std::unordered_map<std::string_view, int> tensor_ids;
  std::vector<bool> made;  ///< By tensor id: whether an op has it as an output.
  std::vector<int> inputs, outputs;
  Schedule schedule;  ///< For `outputs`.

  /// By tensor id, and null for most.
  std::vector<const mnn::TensorFacts*> facts;
  std::vector<const mnn::Annotation*> annotations;
  bool annotated = false;
  Index region_operands = 0;  ///< Those that placeholders stand for.

  /// Older static models give a Raster one input that no op makes, whose regions name the real ones. Otherwise -1.
  int placeholder_of(const mnn::Op& op) const;
  /// The tensors that an op reads.
  std::vector<int> operands_of(const mnn::Op& op) const;
  /// -1 if there is none.
  int find(std::string_view name) const;
  /// The op's own name, or else its first output's.
  std::string_view name_of(const mnn::Op& op) const;
  Schedule schedule_for(std::span<const int> results) const;
};

/// Fails if the file is past a limit on its size. Scopes are made only after it.
void check_limits(const mnn::Net& net);
void check_operand_count(Index operands);
/// Declared outputs that no op writes are left out, and `warn` is told.
Scope main_scope(const mnn::Net& net, const Listener& warn);
Scope subgraph_scope(const mnn::Subgraph& subgraph);

}  // namespace runner::from_mnn
