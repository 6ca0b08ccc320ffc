#pragma once

#include "runtime/plan/target.h"

namespace runner {

struct ProductSize {
  Index groups = 1, rows = 1, columns = 1, depth = 1;
  Index element_bytes = 2;
  bool gathers = false;  ///< An operand is loaded one element at a time.
};

/// How a workgroup covers its part of a product.
struct Tiling {
  Index m = 0, n = 0, k = 0;                    ///< Its rows and columns, and the depth of one step.
  Index split_m = 1, split_n = 1, split_k = 1;  ///< How its subgroups share them; in the portable kernel, its threads.
  Index prefetch = 1;                           ///< Steps whose loads are in flight.
  Index slabs = 1;                              ///< Steps that shared memory holds.
  bool workgroup = false;
  bool direct = false;  ///< Loads go straight into fragments, and not through shared memory.

  // These follow from the above.
  Index threads = 0;
  Index shared_vectors = 0;  ///< Of 16 bytes.
  Index pass_fragments = 1;
  double cycles = 0;  ///< The cost model's estimate for the whole product.

  std::string name() const;
};

/// The tilings that the device can run, cheapest first. Never empty.
std::vector<Tiling> matrix_tilings(const ProductSize& size, const Capabilities& device, const FragmentSize& fragment);
std::vector<Tiling> direct_tilings(const ProductSize& size, const Capabilities& device);
std::vector<Tiling> portable_tilings(const ProductSize& size, const Capabilities& device);

}  // namespace runner
