// The generic builds whose sums replay those of another shape of workgroup. With RUNNER_TEST_GENERIC=1, every other
// kernel test compares the two builds too.
#include <algorithm>

#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

class GenericBuilds : public KernelTest {
 protected:
  GenericBuilds() { compares_generic = true; }

  /// Tunes every product to a tiling that splits its depth.
  void split_depths() {
    for (const Dispatch& dispatch : compiled().dispatches) {
      if (!dispatch.kernel.starts_with("product")) continue;
      const auto splits = [](const std::string& name) { return name.find("x1/") == std::string::npos; };
      const auto found = std::ranges::find_if(dispatch.variants, splits);
      ASSERT_NE(found, dispatch.variants.end());
      target.tuned[dispatch.problem] = *found;
    }
  }
};

class GenericProducts : public GenericBuilds {};
INSTANTIATE_TEST_SUITE_P(Kernel, GenericProducts, testing::Values(kFp32, kFp16, kFp16WithoutQuads, kEmulatedQuads),
                         testing::PrintToStringParamName());

TEST_P(GenericProducts, ReplaySplitK) {
  expect("deep", b.matmul(activation({11, 424}, -1), weights({424, 20})));
  split_depths();
  check();
}

class GenericLines : public GenericBuilds {};
INSTANTIATE_TEST_SUITE_P(Kernel, GenericLines, testing::Values(kFp32), testing::PrintToStringParamName());

TEST_P(GenericLines, ReplayTeams) {
  expect("along", b.softmax(activation({21, 75}), 1));
  expect("across", b.reduce(activation({93, 44}), Reduce::Kind::Mean, {0}));
  check();
}

class GenericQuads : public GenericBuilds {};
INSTANTIATE_TEST_SUITE_P(Kernel, GenericQuads, testing::Values(kEmulatedQuads), testing::PrintToStringParamName());

TEST_P(GenericQuads, ReplayAttentionsSplit) {
  const ValueId keys = activation({1, 1, 40, 16}, -1);
  roundings = 3;
  expect("split in two", b.attention(keys, keys, keys, std::nullopt, 0.25F));
  check();
}

}  // namespace
}  // namespace runner::kernel_test
