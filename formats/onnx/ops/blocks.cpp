// Weights of a few bits, with a scale for each block along their last axis.
#include "core/base/arithmetic.h"
#include "formats/common/indexing.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/ops/arithmetic.h"
#include "formats/onnx/ops/products.h"
#include "formats/onnx/tensors.h"

namespace runner::from_onnx {
namespace {

struct Blocks {
  int codes, scales, zeros;  ///< The inputs.
  Index rows, per_row, size;
  int bits;
};

const StoredTensor& stored_input(const Layer& layer, int index) {
  const StoredTensor* stored = layer.operand(index).stored;
  if (stored == nullptr) fail(Fault::Unsupported, "quantised weights that are computed are not supported");
  return *stored;
}

/// Gives [rows, per_row * size]. Codes are packed, as are zeros unless they are floats. Each row of zeros that is
/// stored as uint8 starts on a byte.
ValueId block_weights(const Layer& layer, const Blocks& blocks) {
  const int bits = blocks.bits, middle = 1 << (bits - 1);
  const StoredTensor& packed = stored_input(layer, blocks.codes);
  const bool is_signed = !is_unsigned(layer.type(blocks.codes)),
             in_bytes = layer.type(blocks.codes) == ElementType::UInt8;
  const Index groups = element_count({blocks.rows, blocks.per_row}), count = element_count({groups, blocks.size});
  const Index zeros_per_row = in_bytes ? round_up(blocks.per_row, 8 / bits) : blocks.per_row;
  const StoredTensor* zeros = layer.has_input(blocks.zeros) ? &stored_input(layer, blocks.zeros) : nullptr;
  const bool float_zeros = zeros != nullptr && !is_integer(held_as(layer.type(blocks.zeros)));
  require(
      packed.bytes.size() == divide_up(count * bits, 8) &&
          element_count(stored_input(layer, blocks.scales).shape) == groups &&
          (zeros == nullptr || (float_zeros ? element_count(zeros->shape) == groups
                                            : zeros->bytes.size() == divide_up(blocks.rows * zeros_per_row * bits, 8))),
      "its codes, scales and zeros don't suit {} rows of {} blocks", blocks.rows, blocks.per_row);

  const auto role = static_cast<Index>(Hasher()
                                           .add(reinterpret_cast<std::uintptr_t>(layer.operand(blocks.scales).stored),
                                                reinterpret_cast<std::uintptr_t>(zeros), blocks.rows, blocks.size, bits)
                                           .finish()
                                           .low);
  return layer.tracer.weights(&packed, role, count / 2, [&] {
    const auto floats = [&](const StoredTensor& stored) {
      std::vector<float> numbers(groups);
      decode(stored)->read(0, numbers);
      return numbers;
    };
    const int offset = is_signed ? 0 : middle;
    QuantisedValues values{
        bits, std::vector<std::int8_t>(count), blocks.size, floats(stored_input(layer, blocks.scales)), {}};
    for (Index i = 0; i < count; ++i)
      values.codes[i] = static_cast<std::int8_t>(unpacked(packed.bytes.view, i, bits, is_signed) - offset);
    if (zeros != nullptr || (!in_bytes && !is_signed)) {
      values.offsets = float_zeros ? floats(*zeros) : std::vector<float>(groups);
      for (Index g = 0; g < groups; ++g) {
        float& zero = values.offsets[g];
        if (zeros != nullptr && !float_zeros)
          zero = static_cast<float>(
              unpacked(zeros->bytes.view, g / blocks.per_row * zeros_per_row + g % blocks.per_row, bits, is_signed));
        zero = (static_cast<float>(offset) - zero) * values.scales[g];
      }
    }
    return std::make_shared<Constant>(TensorType{DType::Float32, {blocks.rows, blocks.per_row * blocks.size}},
                                      std::move(values));
  });
}

int block_bits(const Layer& layer) {
  const Index bits = layer.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(Fault::Unsupported, "codes of {} bits are not supported", bits);
  return static_cast<int>(bits);
}

Index block_size(const Layer& layer) {
  const Index size = layer.integer("block_size", 128);
  require(size > 0, "its block size is {}", size);
  return size;
}

void product_with_blocks(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  const Index depth = layer.integer("K"), size = block_size(layer), per_row = divide_up(depth, size);
  const ValueId weights = block_weights(layer, {1, 2, 3, layer.integer("N"), per_row, size, block_bits(layer)});
  // Zeros meet the codes that fill the last block.
  std::vector<Index> before(layer.rank(0)), after(layer.rank(0));
  after[resolve_axis(-1, layer.rank(0))] = per_row * size - depth;
  const Operand y = project(layer, {graph.pad(layer.floats(0).value, before, after), layer.type(0)}, {{weights}});
  layer.outputs.push_back(layer.has_input(5) ? with_addend(layer, y, layer.input(5)) : y);
}

std::string unsupported_blocks(const FileNode& node) {
  if (node.has_integer_other_than("weight_prepacked", 0)) return "packed for CUDA";
  return node.inputs.size() > 4 && node.inputs[4] != kOmitted ? "reordered groups" : "";
}

/// What the codes of bitsandbytes stand for, as fractions of their block's largest magnitude: FP4, then NF4.
constexpr float kFourBitLevels[2][16] = {
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, 0, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F,
     -1 / 6.0F, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1}};

/// The levels are uneven, so the weights become floats as they are read. Each byte's high half comes first.
void product_with_levels(Layer& layer) {
  const TensorType type{DType::Float32, {layer.integer("N"), layer.integer("K")}};
  const Index count = element_count(type.shape), size = block_size(layer), kind = layer.integer("quant_type");
  const StoredTensor &packed = stored_input(layer, 1), &peaks = stored_input(layer, 2);
  require(kind == 0 || kind == 1, "its quant_type is {}", kind);
  require(packed.bytes.size() == divide_up(count, 2) && element_count(peaks.shape) == divide_up(count, size) &&
              !is_integer(held_as(layer.type(2))),
          "its codes and scales don't suit weights of shape {}", to_string(type.shape));
  const Digest role = Hasher().add(reinterpret_cast<std::uintptr_t>(&peaks), type.shape[0], count, size, kind).finish();
  const ValueId weights = layer.tracer.weights(&packed, static_cast<Index>(role.low), count / 2, [&] {
    std::vector<std::int8_t> nibbles(count);
    for (Index i = 0; i < count; ++i)
      nibbles[i] = static_cast<std::int8_t>(unpacked(packed.bytes.view, i ^ 1, 4, false));
    const auto codes = std::make_shared<const Constant>(TensorType{DType::Int8, type.shape},
                                                        QuantisedValues{.codes = std::move(nibbles)});
    const Tensor scales = decode(peaks)->tensor();
    const auto read = [&source = *codes, scales, size, kind](Index first, std::span<float> values) {
      source.read(first, values);
      for (float& value : values)
        value = kFourBitLevels[kind][static_cast<int>(value)] * scales.floats()[first++ / size];
    };
    const Digest recipe = Hasher().add(digest_of(scales.bytes()), size, kind).finish();
    return std::make_shared<Constant>(type, DerivedFloats{{codes}, recipe, false, read});
  });
  layer.outputs.push_back(project(layer, layer.operand(0), {{weights}, !layer.flag("transB", true)}));
}

void gather_from_blocks(Layer& layer) {
  GraphBuilder& graph = layer.graph;
  Shape shape = layer.shape(0);
  const int rank = layer.rank(0), axis = resolve_axis(layer.integer("gather_axis", 0), rank);
  const int bits = layer.type(0) == ElementType::UInt8 ? block_bits(layer) : bits_of(layer.type(0));
  require(bits <= 8, "its codes are {}", to_string(layer.type(0)));
  if (layer.type(0) == ElementType::UInt8) shape.back() *= 8 / bits;
  const Index size = block_size(layer);
  if (resolve_axis(layer.integer("quantize_axis", 1), rank) != rank - 1 || shape.back() % size != 0) {
    fail(Fault::Unsupported, "blocks that don't divide the last axis are not supported");
  }
  const ValueId table =
      block_weights(layer, {0, 2, 3, extent_between(shape, 0, rank - 1), shape.back() / size, size, bits});
  layer.emit(graph.take(graph.reshape(table, shape), wrapped(layer.indices(1), shape[axis]).value, axis),
             layer.type(2));
}

constexpr Operator kBlockOps[] = {
    {"com.microsoft.MatMulNBits", product_with_blocks, "2, 4 or 8 bits, which stay packed on the device.",
     unsupported_blocks},
    {"com.microsoft.GatherBlockQuantized", gather_from_blocks, "With whole blocks along the last axis."},
    {"com.microsoft.MatMulBnb4", product_with_levels, "FP4 or NF4, which become floats on the device."},
};

}  // namespace

Family block_family() {
  return {"Weights in blocks", kBlockOps};
}

}  // namespace runner::from_onnx
