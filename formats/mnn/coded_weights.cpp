#include "formats/mnn/coded_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/base/half.h"
#include "core/model/limits.h"

namespace runner::from_mnn {
namespace {

enum Encoding { kDenseTable = 1, kSparseTable = 2, kHalves = 3, kBytes = 4, kExternalFloats = 8 };

/// Numbers of up to 8 bits, most significant bit first, with no padding between them.
struct PackedNumbers {
  std::span<const std::byte> bytes;
  int bits = 8;

  unsigned operator[](Index index) const {
    const Index first = index * bits / 8, last = (index * bits + bits - 1) / 8;
    const unsigned pair = std::to_integer<unsigned>(bytes[first]) << 8 | std::to_integer<unsigned>(bytes[last]);
    return pair >> (16 - bits - index * bits % 8) & ((1U << bits) - 1);
  }
};

class StreamReader {
 public:
  explicit StreamReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  std::span<const std::byte> take(Index count) {
    require(count <= std::ssize(rest_), "its quantised weights are cut short by at least {} bytes",
            count - std::ssize(rest_));
    const auto taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }
  Index little_endian(int size) {
    std::uint32_t value = 0;
    std::memcpy(&value, take(size).data(), size);
    return value;
  }
  PackedNumbers packed(Index count, int bits) { return {take(divide_up(count * bits, 8)), bits}; }

 private:
  std::span<const std::byte> rest_;
};

/// The parts of a table-coded stream.
struct TableStream {
  Index weight_count = 0;
  Index entry_count = 0;  ///< Below `weight_count` in a sparse stream.
  PackedNumbers steps;    ///< From one entry's position to the next. Sparse streams only.
  std::vector<std::int8_t> table;
  PackedNumbers choices;
};

TableStream parse_table_stream(const CodedLayer& layer) {
  StreamReader reader(layer.stream.view);
  Shape shape(reader.little_endian(1));
  require(!shape.empty() && shape.size() <= 4, "its quantised weights have rank {}", shape.size());
  for (Index& extent : shape) extent = reader.little_endian(layer.fields.wide_extents() ? 4 : 2);

  TableStream stream;
  stream.weight_count = stream.entry_count = element_count(shape);
  if (layer.fields.encoding() == kSparseTable) {
    stream.entry_count = reader.little_endian(4);
    const auto step_bits = static_cast<int>(reader.little_endian(1));
    require(step_bits >= 1 && step_bits <= 8, "its sparse weights have steps of {} bits", step_bits);
    stream.steps = reader.packed(stream.entry_count, step_bits);
  }
  const Index stated_size = reader.little_endian(1);
  for (const std::byte code : reader.take(stated_size == 0 ? 256 : stated_size)) {
    stream.table.push_back(std::to_integer<std::int8_t>(code));
  }
  std::ranges::sort(stream.table);
  stream.choices = reader.packed(stream.entry_count, std::max<int>(1, std::bit_width(stream.table.size() - 1)));
  return stream;
}

/// Of the narrowest two's complement number that holds every code.
int code_bits(const std::vector<std::int8_t>& table) {
  const auto width = [](int code) { return 1 + std::bit_width(static_cast<unsigned>(code < 0 ? ~code : code)); };
  return std::max<int>({2, static_cast<int>(width(table.front())), static_cast<int>(width(table.back()))});
}

/// Files from around 1.1.0 don't mark their asymmetric bytes, and leave the factor 0.
bool is_legacy(const mnn::CodedWeights& fields) {
  return fields.encoding() == kBytes && fields.lowest_code() == 0 && std::abs(fields.factor()) < 1e-6F;
}

bool is_asymmetric(const mnn::CodedWeights& fields) {
  return fields.asymmetric() != 0 || is_legacy(fields);
}

/// The code at which an asymmetric weight equals its group's stored offset.
int anchor_code(const mnn::CodedWeights& fields, int lowest_used) {
  // Converters 1.2 to 2.5 anchored at -128 at every bit width, whatever they wrote here.
  if (fields.lowest_code() == 0 || (fields.lowest_code() < 0 && lowest_used < fields.lowest_code())) return -128;
  return std::clamp(fields.lowest_code(), -128, 0);
}

Index scale_count(const CodedLayer& layer) {
  return layer.scales.size() / (layer.fields.scales_are_half() ? 2 : 4);
}

std::vector<float> stored_scales(const CodedLayer& layer) {
  if (!layer.fields.scales_are_half()) return layer.scales.copy_as<float>();
  std::vector<float> scales(scale_count(layer));
  if (!scales.empty()) halves_to_floats(layer.scales.view.data(), scales);
  return scales;
}

Index group_count(const CodedLayer& layer, Index weight_count) {
  const Index groups = scale_count(layer) / (is_asymmetric(layer.fields) ? 2 : 1);
  require(groups > 0 && weight_count > 0 && weight_count % groups == 0, "{} scales don't fit its {} quantised weights",
          scale_count(layer), weight_count);
  return groups;
}

void decode_dense(const TableStream& stream, std::vector<std::int8_t>& codes) {
  std::array<std::int8_t, 256> table{};
  std::ranges::copy(stream.table, table.begin());
  codes.resize(stream.weight_count);
  const PackedNumbers choices = stream.choices;
  unsigned highest = 0;
  const auto decode = [&](const auto& choice_at) {
    unsigned most = 0;
    Index index = 0;
    for (std::int8_t& code : codes) {
      const unsigned choice = choice_at(index++);
      most = std::max(most, choice);
      code = table[choice];
    }
    highest = most;
  };
  // A language model has a billion of these, nearly always of a width that needs no general shifts.
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(choices.bytes.data());
  if (choices.bits == 8) {
    decode([bytes](Index i) { return bytes[i]; });
  } else if (choices.bits == 4) {
    decode([bytes](Index i) { return bytes[i >> 1] >> (~i & 1) * 4 & 15; });
  } else {
    decode([choices](Index i) { return choices[i]; });
  }
  require(highest < stream.table.size(), "its quantised weights choose entry {} of a table of {}", highest,
          stream.table.size());
}

/// Fills each group with the code that is nearest to a weight of zero.
void fill_with_zero_codes(const CodedLayer& layer, int anchor, std::vector<std::int8_t>& codes) {
  const std::vector<float> scales = stored_scales(layer);
  const Index groups = group_count(layer, std::ssize(codes)), size = std::ssize(codes) / groups;
  for (Index group = 0; group < groups; ++group) {
    const float offset = scales[2 * group], scale = scales[2 * group + 1];
    const float code = static_cast<float>(anchor) + (scale > 1e-6F ? std::round(-offset / scale) : 0);
    std::fill_n(codes.begin() + group * size, size,
                static_cast<std::int8_t>(std::fmin(std::fmax(code, -128.0F), 127.0F)));
  }
}

void decode_sparse(const CodedLayer& layer, const TableStream& stream, std::vector<std::int8_t>& codes) {
  require(stream.weight_count <= kMaxImpliedWeights, "{} sparse weights are past the limit of {}", stream.weight_count,
          kMaxImpliedWeights);
  codes.resize(stream.weight_count);
  if (is_asymmetric(layer.fields)) fill_with_zero_codes(layer, anchor_code(layer.fields, stream.table.front()), codes);
  for (Index entry = 0, position = 0; entry < stream.entry_count; ++entry) {
    position += stream.steps[entry];
    require(position < stream.weight_count && stream.choices[entry] < stream.table.size(),
            "entry {} of its sparse weights is out of range", entry);
    codes[position] = stream.table[stream.choices[entry]];
  }
}

ConstantPtr decode_sparse_floats(const CodedLayer& layer) {
  const Index count = layer.fields.sparse_count();
  require(count <= kMaxImpliedWeights, "{} sparse weights are past the limit of {}", count, kMaxImpliedWeights);
  const std::vector<float> values = stored_scales(layer);
  const auto positions = layer.sparse_positions.copy_as<std::uint32_t>();
  require(values.size() == positions.size(), "its sparse weights have {} values for {} positions", values.size(),
          positions.size());
  const Tensor weights({DType::Float32, {count}});
  for (std::size_t entry = 0; entry < values.size(); ++entry) {
    require(positions[entry] < count, "entry {} of its sparse weights is out of range", entry);
    weights.floats()[positions[entry]] = values[entry];
  }
  return std::make_shared<Constant>(weights);
}

bool is_table_coded(const CodedLayer& layer) {
  return layer.fields.encoding() == kDenseTable || layer.fields.encoding() == kSparseTable;
}

bool is_sparse_floats(const CodedLayer& layer) {
  return !layer.sparse_positions.empty() || (layer.stream.empty() && layer.fields.sparse_count() > 0);
}

}  // namespace

bool has_coded_pieces(const mnn::CodedWeights* fields) {
  return fields != nullptr && fields->encoding() != kExternalFloats;
}

std::optional<CodedLayer> find_coded_layer(const File& file, const mnn::Op& op, const mnn::CodedWeights* fields,
                                           const List<std::int64_t>* external, Index output_channels) {
  if (!has_coded_pieces(fields)) return std::nullopt;
  CodedLayer layer{
      .fields = *fields,
      .stream = file.stored(fields->stream(), op, external, 0),
      .scales = fields->scales_are_half() ? file.stored(fields->half_scales(), op, external, 1)
                                          : file.stored(fields->scales(), op, external, 1),
      .sparse_positions = file.stored(fields->sparse_positions(), op, external, 3),
      .output_channels = output_channels,
  };
  if (layer.stream.empty() && !is_sparse_floats(layer)) return std::nullopt;
  return layer;
}

WeightSummary summarise_coded(const CodedLayer& layer) {
  const Index bytes = layer.stream.size() + layer.scales.size() + layer.sparse_positions.size();
  if (is_sparse_floats(layer)) return {"sparse fp32", layer.fields.sparse_count(), bytes};
  if (layer.fields.encoding() == kHalves) return {"fp16", layer.stream.size() / 2, bytes};

  Index count = layer.stream.size();
  int bits = 8;
  if (is_table_coded(layer)) {
    const TableStream stream = parse_table_stream(layer);
    count = stream.weight_count;
    bits = stream.choices.bits;
  } else {
    require(layer.fields.encoding() == kBytes, "its weights have the unknown encoding {}", layer.fields.encoding());
  }
  std::string encoding = format("{}int{} {}", layer.fields.encoding() == kSparseTable ? "sparse " : "", bits,
                                is_asymmetric(layer.fields) ? "asymmetric" : "symmetric");
  const Index groups = scale_count(layer) / (is_asymmetric(layer.fields) ? 2 : 1);
  if (groups > std::max<Index>(layer.output_channels, 1)) encoding += format(", blocks of {}", count / groups);
  return {std::move(encoding), count, bytes};
}

bool is_costly_to_decode(const CodedLayer& layer) {
  return is_table_coded(layer) && layer.stream.size() > 32'768;
}

QuantisedValues decode_codes(const CodedLayer& layer) {
  if (layer.fields.encoding() == kBytes) return {.codes = layer.stream.copy_as<std::int8_t>()};
  require(is_table_coded(layer), "its weights are not integers");
  const TableStream stream = parse_table_stream(layer);
  QuantisedValues values{.bits = code_bits(stream.table)};
  if (layer.fields.encoding() == kDenseTable) {
    decode_dense(stream, values.codes);
  } else {
    decode_sparse(layer, stream, values.codes);
    if (!values.codes.empty())
      values.bits = code_bits({std::ranges::min(values.codes), std::ranges::max(values.codes)});
  }
  return values;
}

ConstantPtr decode_weights(const CodedLayer& layer) {
  const mnn::CodedWeights& fields = layer.fields;
  if (is_sparse_floats(layer)) return decode_sparse_floats(layer);
  if (fields.encoding() == kHalves) {
    return std::make_shared<Constant>(TensorType{DType::Float32, {layer.stream.size() / 2}},
                                      BorrowedFloats{layer.stream.owner, layer.stream.view, true});
  }

  QuantisedValues values = decode_codes(layer);
  const Index count = std::ssize(values.codes), groups = group_count(layer, count);
  const std::vector<float> stored = stored_scales(layer);
  const float factor = is_legacy(fields) ? 1 : fields.factor();
  const auto anchor =
      static_cast<float>(anchor_code(fields, is_table_coded(layer) ? parse_table_stream(layer).table.front() : 0));
  values.group_size = count / groups;
  for (Index group = 0; group < groups; ++group) {
    if (is_asymmetric(fields)) {
      values.scales.push_back(factor * stored[2 * group + 1]);
      values.offsets.push_back(factor * (stored[2 * group] - anchor * stored[2 * group + 1]));
    } else {
      values.scales.push_back(factor * stored[group]);
    }
    require(std::isfinite(values.scales.back()) && (values.offsets.empty() || std::isfinite(values.offsets.back())),
            "scale {} of its quantised weights is not finite", group);
  }
  return std::make_shared<Constant>(TensorType{DType::Float32, {count}}, std::move(values));
}

}  // namespace runner::from_mnn
