#pragma once

#include "ops/lowering/gemm/product.h"

namespace runner {

/// A layer norm that runs inside a product: see quads_moments.glsl and few_rows.glsl in shaders/gemm.
struct FoldedNorm {
  Normalize normalize;
  ConstantPtr factors, offsets;  ///< One number for each channel, or one for all. There may be no offsets.

  /// None unless the node normalises along one axis, and then only scales and shifts by constants along it.
  static std::optional<FoldedNorm> of(Lowering& lowering, const Node& node);

  bool suits_few_rows() const { return !normalize.subtract_mean && !offsets; }
  void fold_into_few_rows(Lowering& lowering, Product& product) const;

  /// The rest is for tiles.
  bool suits(const Constant& weights) const;
  /// Its w is (column, channel). The offsets take an operand and two steps of its epilogue.
  void fold_into(Lowering& lowering, Product& product) const;
};

}  // namespace runner
