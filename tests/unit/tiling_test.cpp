#include "ops/lowering/gemm/tiling.h"

#include <gtest/gtest.h>

#include "core/base/format.h"

namespace runner {
namespace {

void expect_tilings(ProductSize size, const Capabilities& device) {
  SCOPED_TRACE(format("{}x{}x{}", size.rows, size.columns, size.depth));
  size.element_bytes = 4;
  EXPECT_FALSE(plain_tilings(ProductKernel::Words, size, device).empty());
  size.element_bytes = 2;
  EXPECT_FALSE(plain_tilings(ProductKernel::Halves, size, device).empty());
  EXPECT_FALSE(matrix_tilings(size, device, {16, 16, 16}).empty());
  EXPECT_FALSE(quad_tilings(size, device).empty());
  size.element_bytes = 1;
  EXPECT_FALSE(plain_tilings(ProductKernel::Dot, size, device).empty());
  EXPECT_FALSE(quad_tilings(size, device).empty());
}

TEST(Tilings, ExistForEverySizeOnTheLeastDevice) {
  for (const bool software : {false, true}) {
    for (const Index rows : {1, 5, 9, 1000}) {
      for (const Index columns : {1, 5, 9, 1000}) {
        for (const Index depth : {1, 5, 17, 1000}) {
          expect_tilings({.rows = rows, .columns = columns, .depth = depth, .gathers = true, .taps = depth},
                         {.software = software, .subgroup_size = 32});
        }
      }
    }
  }
}

}  // namespace
}  // namespace runner
