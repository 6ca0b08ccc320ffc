#pragma once

#include "formats/mnn/weights.h"

// The encodings of a layer's weights other than plain float32.
namespace runner::from_mnn {

/// A layer's coded weights, wherever they are stored.
struct CodedLayer {
  const mnn::CodedWeights& fields;
  Bytes stream, scales, sparse_positions;
  Index output_channels = 0;
};

/// Whether a side file holds the stream, scales, bias and positions, and not float weights and bias.
bool has_coded_pieces(const mnn::CodedWeights* fields);
std::optional<CodedLayer> find_coded_layer(const File& file, const mnn::Op& op, const mnn::CodedWeights* fields,
                                           const List<std::int64_t>* external, Index output_channels);

WeightSummary summarise_coded(const CodedLayer& layer);
bool is_costly_to_decode(const CodedLayer& layer);

/// The integers alone, without scales.
QuantisedValues decode_codes(const CodedLayer& layer);
/// A vector of floats, which stays quantised if it is stored so.
ConstantPtr decode_weights(const CodedLayer& layer);

}  // namespace runner::from_mnn
