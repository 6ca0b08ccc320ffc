#pragma once

#include "formats/mnn/file.h"

// From stored weights to constants. Each is made once for a file, and floats stay where the file has them.
namespace runner::from_mnn {

struct WeightSummary {
  std::string encoding;
  Index count = 0;
  Index bytes = 0;
  bool missing = false;  ///< The op should have weights, and the file leaves them out.
};

/// Reads headers only.
WeightSummary summarise_weights(const File& file, const mnn::Op& op);

/// A vector.
ConstantPtr float_constant(const File& file, const Bytes& bytes, bool half = false);
/// A vector in row-major order. Null if the file leaves the values out.
ConstantPtr blob_constant(const File& file, const mnn::Op& op, const mnn::Blob& blob);

/// A vector of a Convolution's or an InnerProduct's weights, in any encoding. Null if the file leaves them out.
ConstantPtr layer_weights(const File& file, const mnn::Op& op);
/// The same for one of a FusedLinear's projections.
ConstantPtr projection_weights(const File& file, const mnn::Op& op, const mnn::Convolution& projection);
/// Empty without a bias.
Bytes convolution_bias(const File& file, const mnn::Op& op, const mnn::Convolution& convolution);

/// A vector that stands in for weights that were left out, uniform in `centre ± radius`. Fails unless the file was
/// loaded with a seed.
ConstantPtr random_weights(const File& file, const mnn::Op& op, Index count, float centre, float radius);

/// Decodes all quantised layers on all cores. Faults are left for the trace to meet, which can name the layer.
void decode_in_parallel(const File& file, std::span<const mnn::Op* const> ops);

}  // namespace runner::from_mnn
