#include "formats/mnn/weights.h"

#include <algorithm>
#include <random>

#include "core/base/arithmetic.h"
#include "core/base/half.h"
#include "core/base/parallel.h"
#include "core/model/limits.h"
#include "formats/mnn/coded_weights.h"

namespace runner::from_mnn {
namespace {

using mnn::ElementType;

// The roles of `File::constant`, for sources that are tables. Those of raw bytes are their sizes.
constexpr Index kDecoded = -1, kRandom = -2;

Bytes blob_bytes(const File& file, const mnn::Op& op, const mnn::Blob& blob) {
  const auto stored = [&](const auto* list) { return file.stored(list, op, blob.external(), 0); };
  switch (blob.element_type()) {
    case ElementType::Float32:
    case ElementType::Float64: return stored(blob.floats());
    case ElementType::Int8:
    case ElementType::QuantisedInt8: return stored(blob.int8s());
    case ElementType::Float16:
    case ElementType::BFloat16:
    case ElementType::UInt8:
    case ElementType::QuantisedUInt8: return stored(blob.bytes());
    default: return stored(blob.int32s());
  }
}

struct ElementFormat {
  std::string_view name;
  int size = 4;
};

ElementFormat format_of(ElementType type) {
  switch (type) {
    case ElementType::Float32:
    case ElementType::Float64: return {"fp32", 4};
    case ElementType::Float16: return {"fp16", 2};
    case ElementType::BFloat16: return {"bf16", 2};
    case ElementType::Int8:
    case ElementType::QuantisedInt8: return {"int8", 1};
    case ElementType::UInt8:
    case ElementType::QuantisedUInt8: return {"uint8", 1};
    default: return {"int32", 4};
  }
}

/// The file's values as a vector, in the order in which it has them.
ConstantPtr decode_elements(ElementType element_type, const Bytes& bytes) {
  const TensorType type{dtype_of(element_type), {bytes.size() / format_of(element_type).size}};
  if (type.dtype == DType::Int8) {
    return std::make_shared<Constant>(type, QuantisedValues{.codes = bytes.copy_as<std::int8_t>()});
  }
  if (type.dtype == DType::Float32 && element_type != ElementType::BFloat16) {
    return std::make_shared<Constant>(type,
                                      BorrowedFloats{bytes.owner, bytes.view, element_type == ElementType::Float16});
  }
  const Tensor tensor(type);
  if (type.dtype == DType::Float32) {
    std::ranges::transform(bytes.copy_as<std::uint16_t>(), tensor.floats().begin(), bfloat_to_float);
  } else if (type.dtype == DType::UInt8) {
    std::ranges::copy(bytes.copy_as<std::uint8_t>(), tensor.ints().begin());
  } else {
    std::ranges::copy(bytes.view.first(tensor.bytes().size()), tensor.bytes().begin());
  }
  return std::make_shared<Constant>(tensor);
}

/// From [C/4][N][pixels][4], with padded channels, to row-major order. Early converters had the batch outermost.
ConstantPtr unpack_channels(const Tensor& packed, const Shape& shape, bool batch_outermost) {
  const Tensor plain({packed.dtype(), {element_count(shape)}});
  const Index batch = shape[0], channels = shape[1], quads = divide_up(channels, 4);
  const Index pixels = plain.size() / (batch * channels);
  require(packed.size() >= batch * quads * pixels * 4, "{} packed values don't fill shape {}", packed.size(),
          to_string(shape));
  for (Index n = 0, next = 0; n < batch; ++n) {
    for (Index c = 0; c < channels; ++c) {
      const Index plane = batch_outermost ? n * quads + c / 4 : c / 4 * batch + n;
      for (Index p = 0; p < pixels; ++p) plain.words()[next++] = packed.words()[(plane * pixels + p) * 4 + c % 4];
    }
  }
  return std::make_shared<Constant>(plain);
}

WeightSummary summarise_floats(Index bytes, bool required = false) {
  return {.encoding = bytes > 0 ? "fp32" : "", .count = bytes / 4, .bytes = bytes, .missing = required && bytes == 0};
}

WeightSummary summarise_integers(std::string encoding, Index weights, Index other_words) {
  return {.encoding = std::move(encoding), .count = weights, .bytes = weights + 4 * other_words};
}

std::optional<CodedLayer> coded_convolution(const File& file, const mnn::Op& op, const mnn::Convolution& convolution) {
  return find_coded_layer(file, op, convolution.coded(), convolution.external(),
                          or_defaults(convolution.geometry()).output_channels());
}

/// Empty if the layer has none. The table alone may be there for the scales of activations.
std::optional<CodedLayer> coded_layer(const File& file, const mnn::Op& op) {
  if (const auto* product = op.parameters_as_InnerProduct()) {
    return find_coded_layer(file, op, product->coded(), nullptr, product->output_channels());
  }
  return coded_convolution(file, op, or_defaults(op.parameters_as_Convolution()));
}

Bytes float_weights(const File& file, const mnn::Op& op) {
  if (const auto* product = op.parameters_as_InnerProduct()) return file.stored(product->weights());
  const auto& convolution = or_defaults(op.parameters_as_Convolution());
  return file.stored(convolution.weights(), op, convolution.external(), 0);
}

WeightSummary summarise_layer(const File& file, const mnn::Op& op) {
  const auto& convolution = or_defaults(op.parameters_as_Convolution());
  const auto& integer = or_defaults(convolution.integer());
  const int data_inputs = or_defaults(convolution.geometry()).has_output_shape() ? 2 : 1;
  const bool needs_weights =
      size_of(op.inputs()) <= data_inputs && op.type() != OpType::Im2Col && op.type() != OpType::Col2Im;

  WeightSummary summary;
  if (const auto coded = coded_layer(file, op)) {
    summary = summarise_coded(*coded);
  } else if (size_of(integer.weights()) > 0) {
    summary = summarise_integers("int8", size_of(integer.weights()),
                                 Index{size_of(integer.bias())} + size_of(integer.scales()));
  } else {
    summary = summarise_floats(float_weights(file, op).size(), needs_weights);
  }
  const Index bias = convolution_bias(file, op, convolution).size() +
                     file.stored(or_defaults(op.parameters_as_InnerProduct()).bias()).size();
  summary.count += bias / 4;
  summary.bytes += bias;
  return summary;
}

WeightSummary summarise_projections(const File& file, const mnn::Op& op, const mnn::FusedLinear& layer) {
  const auto& norm = or_defaults(layer.norm());
  WeightSummary total = summarise_floats(file.stored(norm.gamma(), op, norm.external(), 0).size() +
                                         file.stored(norm.beta(), op, norm.external(), 1).size());
  for (const mnn::Convolution* projection : each(layer.projections())) {
    const auto coded = coded_convolution(file, op, *projection);
    const WeightSummary one =
        coded ? summarise_coded(*coded)
              : summarise_floats(file.stored(projection->weights(), op, projection->external(), 0).size());
    const Index bias = convolution_bias(file, op, *projection).size();
    total = {one.encoding, total.count + one.count + bias / 4, total.bytes + one.bytes + bias};
  }
  return total;
}

WeightSummary summarise_blob(const File& file, const mnn::Op& op, const mnn::Blob& blob) {
  require(size_of(blob.shape()) <= kMaxRank, "rank {} is past the limit of {}", size_of(blob.shape()), kMaxRank);
  const ElementFormat element = format_of(blob.element_type());
  const Index bytes = blob_bytes(file, op, blob).size();
  const bool missing = bytes == 0 && element.name == "fp32" && element_count(integers(blob.shape())) > 1;
  return {std::string(element.name), bytes / element.size, bytes, missing};
}

}  // namespace

WeightSummary summarise_weights(const File& file, const mnn::Op& op) {
  const auto two_pieces = [&](const auto* first, const auto* second, const auto* external) {
    return file.stored(first, op, external, 0).size() + file.stored(second, op, external, 1).size();
  };
  if (op.parameters_as_Convolution() != nullptr || op.parameters_as_InnerProduct() != nullptr) {
    return summarise_layer(file, op);
  }
  if (const auto* fused = op.parameters_as_FusedLinear()) return summarise_projections(file, op, *fused);
  if (const auto* blob = op.parameters_as_Blob()) return summarise_blob(file, op, *blob);
  if (const auto* scale = op.parameters_as_Scale()) {
    return summarise_floats(two_pieces(scale->scale(), scale->bias(), scale->external()), true);
  }
  if (const auto* norm = op.parameters_as_LayerNorm()) {
    return summarise_floats(two_pieces(norm->gamma(), norm->beta(), norm->external()));
  }
  if (const auto* norm = op.parameters_as_GroupNorm()) {
    return summarise_floats(two_pieces(norm->gamma(), norm->beta(), norm->external()));
  }
  if (const auto* volume = op.parameters_as_VolumeConvolution()) {
    return summarise_floats(file.stored(volume->weights()).size() + file.stored(volume->bias()).size());
  }
  if (const auto* prelu = op.parameters_as_PRelu()) return summarise_floats(file.stored(prelu->slopes()).size());
  if (const auto* convolution = op.parameters_as_Uint8Convolution()) {
    return summarise_integers("uint8", size_of(convolution->weights()), size_of(convolution->bias()));
  }
  return {};
}

ConstantPtr float_constant(const File& file, const Bytes& bytes, bool half) {
  return file.constant(bytes.view.data(), bytes.size() * 2 + Index{half},
                       [&] { return decode_elements(half ? ElementType::Float16 : ElementType::Float32, bytes); });
}

ConstantPtr blob_constant(const File& file, const mnn::Op& op, const mnn::Blob& blob) {
  return file.constant(&blob, kDecoded, [&]() -> ConstantPtr {
    if (summarise_blob(file, op, blob).missing) return nullptr;
    const Shape shape = integers(blob.shape());
    const Index count = element_count(shape), needed = count * format_of(blob.element_type()).size;
    Bytes bytes = blob_bytes(file, op, blob);
    // Converters write a placeholder for an absent input as a scalar without a value.
    if (bytes.empty() && count == 1) return std::make_shared<Constant>(Tensor({dtype_of(blob.element_type()), {1}}));
    require(bytes.size() >= needed, "{} bytes don't fill shape {}", bytes.size(), to_string(shape));
    // A packed tensor that lacks its padding can only be in plain order.
    if (blob.layout() == Layout::Packed && shape.size() >= 2 && count > 0 &&
        (shape[1] % 4 == 0 || bytes.size() > needed)) {
      return unpack_channels(decode_elements(blob.element_type(), bytes)->tensor(), shape, !file.names_converter());
    }
    bytes.view = bytes.view.first(needed);
    return decode_elements(blob.element_type(), bytes);
  });
}

ConstantPtr layer_weights(const File& file, const mnn::Op& op) {
  if (const auto coded = coded_layer(file, op)) {
    return file.constant(&op, kDecoded, [&] { return decode_weights(*coded); });
  }
  const Bytes floats = float_weights(file, op);
  return floats.empty() ? nullptr : float_constant(file, floats);
}

ConstantPtr projection_weights(const File& file, const mnn::Op& op, const mnn::Convolution& projection) {
  if (const auto coded = coded_convolution(file, op, projection)) {
    return file.constant(&projection, kDecoded, [&] { return decode_weights(*coded); });
  }
  const Bytes floats = file.stored(projection.weights(), op, projection.external(), 0);
  return floats.empty() ? nullptr : float_constant(file, floats);
}

Bytes convolution_bias(const File& file, const mnn::Op& op, const mnn::Convolution& convolution) {
  return file.stored(convolution.bias(), op, convolution.external(), has_coded_pieces(convolution.coded()) ? 2 : 1);
}

ConstantPtr random_weights(const File& file, const mnn::Op& op, Index count, float centre, float radius) {
  if (!file.options.random_weights) {
    fail(Fault::BadInput, {"random_weights", "; with {} it can be timed"},
         "the file has no weights for it, as in MNN's benchmark models");
  }
  require(count <= kMaxImpliedWeights, "{} random weights are past the limit of {}", count, kMaxImpliedWeights);
  return file.constant(&op, kRandom - count, [&] {
    const Index most = 16 * file.options.allowance;
    require((file.random_weight_count += count) <= most, "the model is past the limit of {} random weights", most);
    const Index place = reinterpret_cast<const std::byte*>(&op) - file.bytes.view.data();
    std::mt19937_64 random(Hasher().add(*file.options.random_weights, place).finish().low);
    const Tensor weights({DType::Float32, {count}});
    // Equal weights would share their memory, so even blank ones differ.
    for (float& weight : weights.floats().first(file.options.blank_weights ? std::min<Index>(count, 4) : count)) {
      // An odd multiple of 2^-23 in (-1, 1), so never zero.
      weight = centre + radius * (static_cast<float>(random() >> 40 | 1) * 0x1p-23F - 1);
    }
    return std::make_shared<Constant>(weights);
  });
}

void decode_in_parallel(const File& file, std::span<const mnn::Op* const> ops) {
  std::vector<const mnn::Op*> pending;
  for (const mnn::Op* op : ops) {
    const auto coded = coded_layer(file, *op);
    if (coded && is_costly_to_decode(*coded)) pending.push_back(op);
  }
  if (pending.size() < 2) return;
  parallel_for(pending.size(), [&](std::size_t index) {
    try {
      layer_weights(file, *pending[index]);
    } catch (const Error&) {
      return;
    }
  });
}

}  // namespace runner::from_mnn
