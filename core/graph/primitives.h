#pragma once

#include <array>
#include <variant>

#include "core/graph/expression.h"
#include "core/graph/tensor.h"

// The operations of a graph. They know no file format. Axes are non-negative, images are N,C,H,W, and what an
// attribute leaves open (a window count, a slice's length) is read from the output's shape.
namespace runner {

using Pair = std::array<Index, 2>;  ///< Vertical, horizontal.

// Views. These move no data unless a kernel can't read the result where it lies.

struct Reshape {};
struct Broadcast {};  ///< The input has the output's rank.
struct Permute {
  std::vector<int> order;  ///< Output axis i is input axis order[i].
};
struct Slice {
  std::vector<Index> starts, steps;  ///< One per axis. A step may be negative.
};
/// Element (i, j, ...) is the input's row-major element `offset + i * strides[0] + j * strides[1] + ...`.
struct Strided {
  Index offset = 0;
  Strides strides;
};

// Assembly.

struct Concat {
  int axis = 0;
};
struct Pad {
  std::vector<Index> before;  ///< One per axis, none negative.
  std::uint32_t value_bits = 0;
};
/// (base, patch): a copy of base, with the patch written to the elements that `Strided` would read.
struct Overlay {
  Strided where;
};

// Arithmetic.

/// Inputs broadcast to the output's shape, and have its rank.
struct Elementwise {
  Expression expression;
};

struct Window {
  Pair size{1, 1}, stride{1, 1}, dilation{1, 1};
  Pair pad{0, 0};  ///< Before the first element. May be negative.
  bool operator==(const Window&) const = default;
};

/// (x, weights [O, C / groups, kh, kw]). Bias and activation are element-wise nodes, which a pass fuses.
/// Int8 operands give exact Int32 sums. `fuse_gates` may give a 1x1 a third input: factors from 0 to 1 for x.
struct Convolution {
  Window window;
  Index groups = 1;
  /// Input pixel p adds to output pixel `p * stride - pad + tap * dilation`. Weights are [C, O / groups, kh, kw].
  bool transposed = false;
  int pad_value = 0;  ///< For Int8 inputs: their zero point.
};

/// (a [..., M, K], b [..., K, N]) of equal rank. Leading axes broadcast. Int8 operands give exact Int32 sums.
struct MatMul {};

/// (q [B, H, S, D], k [B, G, T, D], v [B, G, T, E], optional additive mask broadcast to [B, H, S, T]) gives
/// [B, H, S, E]. Head h reads key head h / (H / G).
struct Attention {
  float scale = 1;
};

/// (q, k, v, mask, past k [B, G, C, D], past v [B, G, C, E], Int32 [1]) is `Attention` over as many past positions as
/// that number says, and then the new ones. The mask's last axis covers the last keys, and at least the new ones.
/// The pass `fold_rotations` may append four inputs: the cosines and sines that turn q, and then those for k.
struct CachedAttention {
  float scale = 1;
};

/// (weights [1, G * H, H], P first states [1, B, H], operands [T, B, any multiple of H]) gives the states after each of
/// T steps, side by side as [T, B, P * H]. States and operands may have 1 for T or for B.
/// A step multiplies the weights by the first state, and computes the next states unit by unit, as an LSTM or GRU does.
struct Recurrence {
  /// On floats. Its input 0 is the product, and the others are the node's. An input's `b` says which block of H.
  Expression cell;
  std::vector<int> states;  ///< The cell's step that gives each.
};

struct Pool {
  enum class Kind : std::uint8_t { Max, Average } kind = Kind::Max;  ///< A window with no input element gives 0.
  Window window;
  /// An average divides by the number of its taps that lie in [count_from, count_to), in input coordinates.
  Pair count_from{0, 0}, count_to{0, 0};
};

/// Output pixel p samples the input at `p * step + offset`. Taps clamp to the edge.
struct Resize {
  enum class Filter : std::uint8_t { Floor, Linear, Cubic } filter = Filter::Floor;  ///< Cubic's coefficient is -0.75.
  std::array<float, 2> step{1, 1}, offset{0, 0};
};

/// Reduces every axis whose extent is 1 in the output, which has the input's rank. Integers give Int32.
struct Reduce {
  enum class Kind : std::uint8_t { Sum, Mean, Product, Max, Min } kind = Kind::Sum;
};
/// The position of the first extreme, or of the first NaN. The axis stays, with extent 1.
struct ArgReduce {
  int axis = 0;
  bool largest = true;
};
struct Softmax {
  int axis = 0;
};
/// Zero mean and unit variance over axes [first_axis, end_axis). Gamma and beta are element-wise nodes.
struct Normalize {
  int first_axis = 0, end_axis = 0;
  float epsilon = 0;
  bool subtract_mean = true;
};
struct CumSum {
  int axis = 0;
  bool exclusive = false, reverse = false;
};
/// The Int32 positions of the extreme elements along an axis, best first and lower position first among equals.
struct TopK {
  int axis = 0;
  bool largest = true;
};

// Indexing by values. An index out of range reads zero and writes nothing.

/// (data, indices of the same rank, broadcast to the output): the indices replace the coordinate on `axis`.
struct Gather {
  int axis = 0;
};
/// (base [R, W], rows [K], updates [K, W]): a copy of base, with updates applied in order.
struct Scatter {
  enum class Kind : std::uint8_t { Replace, Add, Multiply, Max, Min } kind = Kind::Replace;
};

// Sampling at positions that are data.

/// (x [N, C, H, W], grid [N, h, w, 2] of x and y in -1..1) gives [N, C, h, w]. Volumes have one more axis, and a z.
struct GridSample {
  bool nearest = false;  ///< Halves round up. Otherwise it is linear.
  enum class Padding : std::uint8_t { Zeros, Border, Reflection } padding = Padding::Zeros;
  bool align_corners = false;
};
/// (x [N, C, H, W], boxes [R, 4] of x1, y1, x2, y2, Int32 [R] of each box's image) gives [R, C, h, w]: each bin pools
/// a grid of bilinear samples. A box of no image gives zeros.
struct RoiAlign {
  Pool::Kind kind = Pool::Kind::Average;
  float scale = 1;       ///< From the boxes' units to pixels.
  int samples = 0;       ///< Along each side of a bin. 0 is one a pixel.
  bool aligned = false;  ///< Boxes move by half a pixel, and may be smaller than one.
};
/// As `RoiAlign`, but corners round to whole pixels, both inside the box, and each bin is its pixels' maximum.
struct RoiPool {
  float scale = 1;
};

/// One picture for `Resample`, as 16 integers.
struct PictureFrame {
  static constexpr std::int32_t kMaxSide = 1 << 20;

  std::int32_t first_byte = 0;                       ///< Of its pixels: 8 bits a channel, interleaved, rows unpadded.
  std::int32_t width = 0, height = 0, channels = 3;  ///< As stored: 1 is grey, 3 is RGB.
  std::int32_t orientation = 1;                      ///< EXIF's 1 to 8. The other fields are of the upright picture.
  std::int32_t resized_width = 0, resized_height = 0;
  std::int32_t left = 0, top = 0;  ///< The resized picture's pixel at the output's corner. Negative for a border.
  std::int32_t unused[7] = {};
};

/// (Int32 [P] holding pictures' bytes, Int32 [N, 16] of `PictureFrame`) gives whole grey levels as floats
/// [N, C, H, W]. Picture sizes are data, so one plan serves them all. A frame that makes no sense is all border.
struct Resample {
  /// Bilinear and Bicubic are antialiased, as Pillow's. Linear is OpenCV's.
  enum class Filter : std::uint8_t { Nearest, Bilinear, Bicubic, Linear } filter = Filter::Bilinear;
  enum class Color : std::uint8_t { Rgb, Bgr, Gray } color = Color::Rgb;
  float border = 0;
};

using AnyPrimitive =
    std::variant<Reshape, Broadcast, Permute, Slice, Strided, Concat, Pad, Overlay, Elementwise, Convolution, MatMul,
                 Attention, CachedAttention, Pool, Resize, Reduce, ArgReduce, Softmax, Normalize, CumSum, TopK, Gather,
                 Scatter, GridSample, RoiAlign, RoiPool, Resample, Recurrence>;

/// Its copying is compiled once, since a variant this wide takes seconds in every file that copies a graph.
struct Op : AnyPrimitive {
  Op();
  template <typename Primitive>
    requires std::is_aggregate_v<Primitive>
  Op(Primitive primitive) : AnyPrimitive(std::in_place_type<Primitive>, std::move(primitive)) {}
  Op(const Op& other);
  Op(Op&& other) noexcept;
  Op& operator=(const Op& other);
  Op& operator=(Op&& other) noexcept;
  ~Op();
};

template <typename... Primitives>
bool is_one_of(const Op& op) {
  return (std::holds_alternative<Primitives>(op) || ...);
}

}  // namespace runner
