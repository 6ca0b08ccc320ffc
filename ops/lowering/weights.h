#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// The depth of each line that a subgroup of shaders/gemm/quads_loads.glsl loads at once.
inline constexpr Index kSliceBytes = 64;
inline constexpr Index kFragmentLines = 4;

/// Writes values as a kernel reads them. Integer storage takes the nearest integers.
void encode(std::span<const float> values, Storage storage, std::byte* memory);

// In what follows, a view's last three axes make a line.

/// Where a line starts, counting lines in row-major order.
Index line_offset(const View& view, Index line);
/// A view of no buffer yet, with `source`'s shape. A line takes `line_size` elements, and its last axis `span`.
View lay_out_lines(const View& source, Storage storage, Index span, Index line_size);

/// Decodes each line of a view of a constant into `line_size` floats. Its last axis takes `span`, and the rest are
/// zero.
void for_each_line(const Constant& constant, const View& source, Index span, Index line_size,
                   const std::function<void(Index, std::span<float>)>& visit);

/// A change to each line of weights, before they are rounded.
struct LineEdit {
  Digest recipe;  ///< Stands for what `apply` does.
  std::function<void(std::span<float>)> apply;
};

/// Packs a view of a constant, on the host, into the order that a kernel reads. The last axis takes `span` elements.
/// Lines start on 16 bytes, and all padding is zero.
/// `as_fragments` is the order of shaders/gemm/quads_loads.glsl, and needs a multiple of `kFragmentLines` lines.
View pack_weights(Lowering& lowering, const View& source, Storage storage, Index span, bool as_fragments = false,
                  const LineEdit& edit = {});
/// A float matrix in the target's precision, with rows that start on 16 bytes.
View pack_matrix(Lowering& lowering, const View& matrix);

}  // namespace runner
