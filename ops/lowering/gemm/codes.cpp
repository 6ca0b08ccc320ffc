#include "ops/lowering/gemm/codes.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/half.h"
#include "ops/lowering/weights.h"

namespace runner {
namespace {

/// Columns start on a multiple of this many codes, which is a whole number of words at any width.
constexpr Index kColumnAlignment = 32;
/// A load of 3-bit codes reads one word past them.
constexpr Index kSpareBytes = 4;

/// Appends codes to a stream of bits, least significant first.
class CodeWriter {
 public:
  CodeWriter(std::span<std::byte> memory, int bits) : memory_(memory), bits_(bits) {}

  void write(std::span<const std::int8_t> codes) {
    if (pending_bits_ == 0 && (bits_ == 4 || bits_ == 8)) codes = codes.subspan(write_whole_bytes(codes));
    for (const std::int8_t code : codes) {
      pending_ |= static_cast<unsigned>(code + (1 << (bits_ - 1))) << pending_bits_;
      pending_bits_ += bits_;
      if (pending_bits_ >= 8) flush_byte();
    }
  }
  void finish() {
    while (next_ < memory_.size()) flush_byte();
  }

 private:
  /// These loops vectorise. It returns how many codes it took.
  std::size_t write_whole_bytes(std::span<const std::int8_t> codes) {
    const std::size_t count = codes.size() * bits_ / 8;
    std::byte* bytes = memory_.subspan(next_, count).data();
    if (bits_ == 8) {
      for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<std::byte>(codes[i] + 128);
    } else {
      for (std::size_t i = 0; i < count; ++i)
        bytes[i] = static_cast<std::byte>((codes[2 * i] + 8) | (codes[2 * i + 1] + 8) << 4);
    }
    next_ += count;
    return count * 8 / bits_;
  }

  void flush_byte() {
    memory_[next_++] = static_cast<std::byte>(pending_);
    pending_ >>= 8;
    pending_bits_ -= 8;
  }

  std::span<std::byte> memory_;
  int bits_;
  std::size_t next_ = 0;
  unsigned pending_ = 0;
  int pending_bits_ = 0;
};

/// Where each column starts in the constant.
std::vector<Index> column_starts(const View& w) {
  std::vector<Index> starts(w.shape[0] * w.shape[1] * w.shape[2]);
  for (Index i = 0; i < std::ssize(starts); ++i) starts[i] = line_offset(w, i);
  return starts;
}

/// How many neighbouring channels of a column share a scale, over all taps. 0 if scales don't fall in such blocks.
Index channels_per_scale(const View& w, Index group_size, Index vector) {
  const Index taps = w.shape[3] * w.shape[4], channels = w.shape[5], size = taps * channels;
  const auto has_stride = [&](int axis, Index stride) { return w.shape[axis] == 1 || w.strides[axis] == stride; };
  if (!has_stride(4, 1) || !has_stride(3, w.shape[4]) || !has_stride(5, taps)) return 0;
  const std::vector<Index> starts = column_starts(w);
  if (std::ranges::all_of(starts, [&](Index start) { return start % group_size + size <= group_size; }))
    return channels;
  const bool in_blocks = group_size % (taps * vector) == 0 && size % group_size == 0 &&
                         std::ranges::all_of(starts, [&](Index start) { return start % group_size == 0; });
  return in_blocks ? group_size / taps : 0;
}

void write_columns(const QuantisedValues& values, const View& w, Index span, Index column_span, CodeWriter& writer) {
  const Index taps = w.shape[3] * w.shape[4];
  std::vector<std::int8_t> column(column_span);
  for (const Index start : column_starts(w)) {
    if (taps == 1) std::copy_n(values.codes.begin() + start, w.shape[5], column.begin());
    for (Index tap = 0; taps > 1 && tap < taps; ++tap) {
      for (Index c = 0; c < w.shape[5]; ++c) column[tap * span + c] = values.codes[start + c * taps + tap];
    }
    writer.write(column);
  }
}

/// Uploads the (range, centre) pairs of these groups.
View pack_scales(Lowering& lowering, const QuantisedValues& values, const std::vector<Index>& groups, int bits,
                 bool may_be_half) {
  std::vector<float> pairs;
  for (const Index group : groups) {
    pairs.push_back(std::ldexp(values.scales[group], bits - 1));
    pairs.push_back(values.offsets.empty() ? 0 : values.offsets[group]);
  }
  const bool half = may_be_half && std::ranges::all_of(pairs, [](float x) { return std::abs(x) <= kLargestHalf; });
  View view = lay_out({std::ssize(pairs)}, half ? Storage::Fp16 : Storage::Fp32, row_major(1));
  const Index bytes = std::ssize(pairs) * bytes_per_element(view.storage);
  const Digest content = Hasher().add(digest_of(std::as_bytes(std::span(pairs))), view.storage).finish();
  view.buffer = lowering.weights(content, bytes, [pairs, bytes, storage = view.storage](std::span<std::byte> memory) {
    encode(pairs, storage, memory.data());
    std::ranges::fill(memory.subspan(bytes), std::byte{0});
  });
  return view;
}

/// The groups whose scales the kernel reads, in its order.
std::vector<Index> scale_groups(const QuantisedValues& values, const View& w, const PackedCodes& packed) {
  std::vector<Index> groups;
  if (!packed.has_vectors()) {
    for (Index group = 0; group < std::ssize(values.scales); ++group) groups.push_back(group);
    return groups;
  }
  for (const Index start : column_starts(w)) {
    for (Index block = 0; block < w.shape[5] / packed.scale_block; ++block)
      groups.push_back(start / values.group_size + block);
  }
  return groups;
}

}  // namespace

void PackedCodes::bind(Launch& launch) const {
  launch.read("w", codes).read("scales", scales).set("W_BITS", bits).set("SCALE_BLOCK", scale_block);
  if (has_vectors()) launch.set("COLUMN_SPAN", column_span);
}

std::optional<PackedCodes> pack_codes(Lowering& lowering, const View& w, const WeightReader& reader) {
  const ConstantPtr constant = lowering.constant_in(w.buffer);
  const QuantisedValues* values = constant ? constant->quantised() : nullptr;
  if (values == nullptr || values->scales.empty()) return std::nullopt;
  PackedCodes packed{.codes = w, .bits = values->bits <= 4 ? std::max(values->bits, 2) : 8};
  if (packed.bits >= 8 * bytes_per_element(reader.storage)) return std::nullopt;

  const View distinct = without_repeats(w, 3);
  const Index block = channels_per_scale(distinct, values->group_size, reader.vector);
  const bool pays = block > 0 && (reader.streams || element_count(distinct.shape) >= kWorthKeepingPacked);
  if (!pays && !lowering.target().low_memory) return std::nullopt;

  Hasher content;
  content.add(constant->digest(), packed.bits);
  Index count = std::ssize(values->codes);
  packed.scale_block = values->group_size;
  if (block > 0) {
    packed.scale_block = block;
    packed.column_span = round_up(w.shape[3] * w.shape[4] * reader.span, kColumnAlignment);
    packed.codes = lay_out_lines(distinct, Storage::Int8, reader.span, packed.column_span).broadcast(w.shape);
    count = element_count({distinct.shape[0], distinct.shape[1], distinct.shape[2], packed.column_span});
    content.add(reader.span, distinct.offset, distinct.shape, distinct.strides);
  }
  const auto fill = [=, bits = packed.bits, column_span = packed.column_span](std::span<std::byte> memory) {
    CodeWriter writer(memory, bits);
    if (column_span > 0) {
      write_columns(*constant->quantised(), distinct, reader.span, column_span, writer);
    } else {
      writer.write(constant->quantised()->codes);
    }
    writer.finish();
  };
  packed.codes.storage = Storage::Int8;
  packed.codes.buffer = lowering.weights(content.finish(), divide_up(count * packed.bits, 8) + kSpareBytes, fill);
  packed.scales = pack_scales(lowering, *values, scale_groups(*values, distinct, packed), packed.bits,
                              reader.storage == Storage::Fp16);
  return packed;
}

}  // namespace runner
