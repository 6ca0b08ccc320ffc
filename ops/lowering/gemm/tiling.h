#pragma once

#include "ops/lowering/launch.h"

namespace runner {

struct ProductSize {
  Index groups = 1, rows = 1, columns = 1, depth = 1;
  Index element_bytes = 2;
  bool gathers = false;  ///< An operand is loaded one element at a time.
  Index taps = 1;
  Index result_bytes = 2;    ///< Written and read for each result, the epilogue's operands included.
  bool w_fragments = false;  ///< Weights lie as the quad kernels multiply them.
  Index next_columns = 0;    ///< Of a 1x1 convolution that runs in the same kernel.
};

/// The families of product kernels. All but FewRows work in tiles.
enum class ProductKernel : std::uint8_t { Words, Halves, Dot, FewRows, Matrix, Quads };

/// How a workgroup covers its part of a product.
struct Tiling {
  Index m = 0, n = 0, k = 0;                    ///< Its rows and columns, and the depth of one step.
  Index split_m = 1, split_n = 1, split_k = 1;  ///< How its subgroups share them; in the portable kernel, its threads.
  Index prefetch = 1;           ///< Steps whose loads are in flight; with direct weights, their half slices.
  Index slabs = 1;              ///< Steps that shared memory holds. With none, loads are direct.
  bool direct_weights = false;  ///< Only x is staged.

  // These follow from the above.
  Index threads = 0;
  Index shared_vectors = 0;  ///< Of 16 bytes.
  Index pass_size = 1;       ///< How much of the sums goes through shared memory at once.
  double cycles = 0;         ///< The cost model's estimate for the whole product.

  std::string name() const;
};

/// Tiles the products of one program. Networks repeat their layers, so it ranks each problem's tilings only once.
class Tiler {
 public:
  /// Chooses the product's tiling, by measurement or else by the cost model, and completes the launch with it.
  Dispatch tile(Launch& launch, const std::string& kernel_name, ProductKernel kernel, const FragmentSize& fragment,
                const ProductSize& size, const Target& target);

 private:
  std::map<std::string, std::vector<Tiling>> likeliest_;
};

// The tilings that a device can run, with their costs. Never empty.
std::vector<Tiling> plain_tilings(ProductKernel kernel, const ProductSize& size, const Capabilities& device);
std::vector<Tiling> matrix_tilings(const ProductSize& size, const Capabilities& device, const FragmentSize& fragment);
std::vector<Tiling> quad_tilings(const ProductSize& size, const Capabilities& device);
/// These are none if a workgroup can't span all the columns.
std::vector<Tiling> pair_tilings(const ProductSize& size, const Capabilities& device);

}  // namespace runner
