#include "ops/lowering/weights.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/half.h"

namespace runner {
namespace {

/// Every four lines take turns by a slice, so that a subgroup's load uses whole cache lines. Within a slice, lines c
/// and c + 2 trade halves of each 16 bytes, which makes each load one fragment: line c has both first halves, and
/// line c + 2 both second ones.
void order_as_fragments(std::span<std::byte> memory, Index line_bytes) {
  constexpr Index kHalf = 8;
  std::vector<std::byte> lines(kFragmentLines * line_bytes);
  for (auto next = memory.begin(); next != memory.end();) {
    std::copy_n(next, lines.size(), lines.begin());
    for (Index slice = 0; slice < line_bytes; slice += kSliceBytes) {
      for (Index turn = 0; turn < kFragmentLines; ++turn) {
        for (Index vector = 0; vector < kSliceBytes; vector += 2 * kHalf) {
          const std::byte* from = &lines[turn % 2 * line_bytes + slice + vector + turn / 2 * kHalf];
          next = std::copy_n(from + 2 * line_bytes, kHalf, std::copy_n(from, kHalf, next));
        }
      }
    }
  }
}

}  // namespace

void encode(std::span<const float> values, Storage storage, std::byte* memory) {
  // Without a call to the library, so that it vectorises.
  const auto nearest = [](float value) { return static_cast<std::int32_t>(value + (value < 0 ? -0.5F : 0.5F)); };
  switch (storage) {
    case Storage::Fp32: std::ranges::copy(values, reinterpret_cast<float*>(memory)); break;
    case Storage::Fp16: floats_to_halves(values, memory); break;
    case Storage::Bf16:
      std::ranges::transform(values, reinterpret_cast<std::uint16_t*>(memory), float_to_bfloat);
      break;
    case Storage::Int32: std::ranges::transform(values, reinterpret_cast<std::int32_t*>(memory), nearest); break;
    case Storage::Int8: std::ranges::transform(values, reinterpret_cast<std::int8_t*>(memory), nearest); break;
  }
}

Index line_offset(const View& view, Index line) {
  Index offset = view.offset;
  for (int axis = view.rank() - 4; axis >= 0; --axis) {
    offset += line % view.shape[axis] * view.strides[axis];
    line /= view.shape[axis];
  }
  return offset;
}

View lay_out_lines(const View& source, Storage storage, Index span, Index line_size) {
  Shape lines(source.shape.begin(), source.shape.end() - 3);
  lines.push_back(line_size);
  View view{-1, storage, 0, source.shape, row_major_strides(lines)};
  view.strides.back() = source.shape[source.rank() - 2] * span;
  view.strides.insert(view.strides.end(), {span, 1});
  return view;
}

void for_each_line(const Constant& constant, const View& source, Index span, Index line_size,
                   const std::function<void(Index, std::span<float>)>& visit) {
  const auto extents = std::span(source.shape).last(3);
  const auto strides = std::span(source.strides).last(3);
  const Index used = extents[0] * extents[1] * extents[2];

  // Usually a line is one run of the constant, which is decoded when its turn comes. Otherwise all of it is, once.
  Index reach = 1;
  for (int i = 0; i < 3; ++i) reach += (extents[i] - 1) * strides[i];
  const bool by_line = reach == used && std::ranges::min(strides) >= 0;
  const bool in_order = by_line && extents[0] * extents[1] == 1;
  std::vector<float> decoded(by_line ? used : element_count(constant.type().shape));
  if (!by_line) constant.read(0, decoded);

  std::vector<float> line(line_size);
  const Index lines = element_count({source.shape.begin(), source.shape.end() - 3});
  for (Index i = 0; i < lines; ++i) {
    const Index first = line_offset(source, i);
    if (by_line) constant.read(first, std::span(in_order ? line : decoded).first(used));
    for (Index tap = 0; !in_order && tap < extents[0] * extents[1]; ++tap) {
      const float* from =
          &decoded[(by_line ? 0 : first) + tap / extents[1] * strides[0] + tap % extents[1] * strides[1]];
      for (Index c = 0; c < extents[2]; ++c) line[tap * span + c] = from[c * strides[2]];
    }
    visit(i, line);
  }
}

View pack_weights(Lowering& lowering, const View& source, Storage storage, Index span, bool as_fragments,
                  const LineEdit& edit) {
  const ConstantPtr constant = lowering.constant_in(source.buffer);
  const int rank = source.rank();
  const View distinct = without_repeats(source, rank - 3);
  const Index line_bytes = round_up(source.shape[rank - 3] * source.shape[rank - 2] * span * bytes_per_element(storage),
                                    as_fragments ? kSliceBytes : 16);
  const Index line_size = line_bytes / bytes_per_element(storage);
  const Index lines = element_count({distinct.shape.begin(), distinct.shape.end() - 3});
  View packed = lay_out_lines(distinct, storage, span, line_size);

  Hasher content;
  content.add(constant->digest(), storage, span, as_fragments, distinct.offset, distinct.shape, distinct.strides);
  content.add(edit.recipe);
  packed.buffer = lowering.weights(content.finish(), lines * line_bytes, [=](std::span<std::byte> memory) {
    for_each_line(*constant, distinct, span, line_size, [&](Index index, std::span<float> line) {
      if (edit.apply) edit.apply(line.first(distinct.shape[rank - 3] * distinct.shape[rank - 2] * span));
      encode(line, storage, &memory[index * line_bytes]);
    });
    if (as_fragments) order_as_fragments(memory, line_bytes);
  });
  return packed.broadcast(source.shape);
}

View pack_matrix(Lowering& lowering, const View& matrix) {
  const View lines = matrix.reshaped({matrix.shape[0], 1, 1, matrix.shape[1]}).value();
  return pack_weights(lowering, lines, operand_storage(lowering.target()), matrix.shape[1])
      .reshaped(matrix.shape)
      .value();
}

}  // namespace runner
