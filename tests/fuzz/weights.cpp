// Quantised weights without a model around them, so that every mutation reaches the decoder.
#include <algorithm>
#include <cstring>

#include "formats/mnn/coded_weights.h"
#include "tests/fuzz/fuzz.h"

namespace runner {
namespace {

/// What an input starts with. Its scales, its sparse positions and its stream follow.
struct Header {
  std::uint8_t encoding, asymmetric, wide_extents, scales_are_half, scales_activations, factor;
  std::int8_t lowest_code;
  std::uint8_t output_channels, sparse_count, scale_bytes, position_bytes;
};

/// A sparse layer may truly be this large, and then takes long.
constexpr Index kMostWeights = Index{1} << 12;

/// In an allocation of its own, so that reading past it is caught.
Bytes take(std::span<const std::byte>& rest, std::size_t count) {
  const auto copy = std::make_shared<std::vector<std::byte>>(rest.begin(), rest.begin() + std::min(count, rest.size()));
  rest = rest.subspan(copy->size());
  return {copy, *copy};
}

void exercise(std::span<const std::byte> rest) {
  Header header{};
  require(rest.size() >= sizeof header, "too short");
  std::memcpy(&header, take(rest, sizeof header).view.data(), sizeof header);
  flatbuffers::FlatBufferBuilder buffer;
  mnn::CodedWeightsBuilder fields(buffer);
  fields.add_encoding(header.encoding);
  fields.add_asymmetric(header.asymmetric);
  fields.add_wide_extents(header.wide_extents != 0);
  fields.add_scales_are_half(header.scales_are_half != 0);
  fields.add_scales_activations(header.scales_activations != 0);
  fields.add_factor(header.factor);
  fields.add_lowest_code(header.lowest_code);
  fields.add_sparse_count(header.sparse_count);
  buffer.Finish(fields.Finish());

  from_mnn::CodedLayer layer{.fields = *flatbuffers::GetRoot<mnn::CodedWeights>(buffer.GetBufferPointer())};
  layer.output_channels = header.output_channels;
  layer.scales = take(rest, header.scale_bytes);
  layer.sparse_positions = take(rest, header.position_bytes);
  layer.stream = take(rest, rest.size());
  const Index count = from_mnn::summarise_coded(layer).count;
  require(count <= kMostWeights, "too large");

  const ConstantPtr weights = from_mnn::decode_weights(layer);
  expect(weights->tensor().size() == count, "the summary counts the weights that are decoded");
  if (const QuantisedValues* values = weights->quantised()) {
    const int half_range = 1 << (values->bits - 1);
    for (const std::int8_t code : values->codes)
      expect(code >= -half_range && code < half_range, "codes fit their width");
  }
}

}  // namespace
}  // namespace runner

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  runner::allowing_refusal([&] { runner::exercise(runner::fuzz_bytes(data, size)); });
  return 0;
}
