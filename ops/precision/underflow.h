#pragma once

#include "ops/lowering/needs.h"

namespace runner {

/// A value that underflow may have spoilt, unless its largest magnitude is at least `least`.
struct Checkpoint {
  ValueId value = 0;
  std::string layer;
  float least = 0;
  /// Its reader brings each line to one size, so a tiny line matters even beside large ones, and no gauge will do.
  bool is_rescaled_by_line = false;
};

struct UnderflowRisks {
  std::vector<Checkpoint> checkpoints;
  // For each value.
  std::vector<bool> is_noisy;           ///< It carries an underflow that may matter, to it or to a part of it.
  std::vector<bool> has_faint_weights;  ///< The product that makes it may lose a whole channel with its weights.
};

/// Finds the few places where a run must be checked for underflow.
///
/// Rounding to fp16 has a relative error, and for tiny values an absolute one: the noise. This follows the noise
/// through the gains of the weights. Where a bias or a normalisation makes a tensor so large that its ordinary
/// rounding is as coarse, the noise no longer matters, and in most networks that is at once. What noise is left is
/// compared with the real values: at an output, before an op whose gain only they can tell, or once it has grown.
/// A tensor that is large only as a whole doesn't vouch for a part that is cut out of it.
UnderflowRisks find_underflow_risks(const Graph& graph, const std::vector<Need>& needs, std::span<const Width> widths);

}  // namespace runner
