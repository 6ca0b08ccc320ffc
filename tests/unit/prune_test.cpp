// That pruned kernels are valid and right is shown by the kernel tests, which run them under the validation layer.
#include "runtime/vulkan/prune.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/vulkan/kernel_interface.h"
#include "shaders/kernels.h"

namespace runner {
namespace {

TEST(Prune, KeepsOnlyTheScalarOpsInUse) {
  const KernelCode& code = *std::ranges::find(embedded_kernels(), std::string_view("elementwise"), &KernelCode::name);
  const auto spirv = code.spirv;
  const KernelInterface names(code);
  const auto size_with = [&](std::uint32_t ops) {
    return tailored_code(spirv, {.constants = {{names.constant_id("STEP_COUNT"), 1},
                                               {names.constant_id("USED_OPS0"), ops},
                                               {names.constant_id("USED_OPS1"), ops}}})
        .size();
  };
  EXPECT_LT(size_with(0), size_with(0xF000));
  EXPECT_LT(size_with(0xF000), size_with(0xFFFFFFFF));
  EXPECT_LT(size_with(0), spirv.size() / 2);
}

}  // namespace
}  // namespace runner
