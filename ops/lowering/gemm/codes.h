#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Unpacking costs a tiled kernel more time than the smaller reads save, so layers with fewer weights are expanded.
inline constexpr Index kWorthKeepingPacked = Index{1} << 20;

/// Quantised weights that stay packed on the device. shaders/gemm/codes.glsl has the format.
struct PackedCodes {
  View codes;   ///< Its offset and strides count codes.
  View scales;  ///< Pairs.
  int bits = 0;
  Index scale_block = 1;
  Index column_span = 0;  ///< 0 if the codes are in the model's order, and have to be gathered.

  bool has_vectors() const { return column_span > 0; }
  /// Binds them as the weights of a product.
  void bind(Launch& launch) const;
};

/// How a kernel reads a product's weights.
struct WeightReader {
  Storage storage = Storage::Fp32;  ///< What it turns them into.
  Index vector = 4;                 ///< Elements in one load.
  Index span = 1;                   ///< The depth that one tap takes.
  bool streams = false;             ///< Reading the weights is most of its time.
};

/// Packs a view, (group, group, column, tap y, tap x, channel), of a quantised constant.
/// None for other weights, and for those that are better expanded.
std::optional<PackedCodes> pack_codes(Lowering& lowering, const View& w, const WeightReader& reader);

}  // namespace runner
