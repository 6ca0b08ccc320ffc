#pragma once

#include "ops/lowering/gemm/codes.h"
#include "ops/lowering/weights.h"

namespace runner {

/// A convolution or a matrix product, in the six axes of shaders/gemm/geometry.glsl.
struct Product {
  View x;         ///< (group, group, image, y, x, channel)
  View w;         ///< (group, group, column, tap y, tap x, channel)
  Result result;  ///< (group, group, image, y, x, column)
  Convolution convolution;
  std::optional<View> gate;          ///< Factors for x, with x's shape. Unless the rows are few, from 0 to 1.
  std::optional<View> origins;       ///< Int32 with x's shape: how many elements further on each row of x lies.
  std::optional<PackedCodes> codes;  ///< `add_product` sets it if the weights stay packed.
  Index company = 1;                 ///< As in `ProductSize`.
  bool is_fp32 = false;              ///< Its operands must not be narrowed, whatever the precision.

  /// A 1x1 convolution that runs in the same kernel, on results that are then never stored.
  struct Next {
    View w;
    Result result;
  };
  std::optional<Next> next;

  /// A normalisation of x's rows that runs in the same kernel.
  struct Norm {
    Normalize normalize;
    LineEdit weights;             ///< For tiles, its factors go into the weights.
    std::optional<View> factors;  ///< For a few rows, they multiply x.
  };
  std::optional<Norm> norm;

  Index groups() const { return x.shape[0] * x.shape[1]; }
  Index rows() const { return result.output().shape[2] * result.output().shape[3] * result.output().shape[4]; }
  Index columns() const { return w.shape[2]; }
  Index taps() const { return w.shape[3] * w.shape[4]; }
  Index channels() const { return w.shape[5]; }
};

/// The convolution `node`, with `result` in N,C,H,W.
Product as_product(Lowering& lowering, const Node& node, Result result);

/// Adds a product whose rows are x's own, after fitting its groups into two axes and its rows into three.
/// Its views are (groups..., rows..., last), and w has one axis for its columns in place of the rows.
void add_plain_product(Lowering& lowering, const Product& product, int group_axes);

/// Chooses a kernel and a tiling, brings the operands into a form that it reads well, and adds it.
void add_product(Lowering& lowering, Product product);

}  // namespace runner
