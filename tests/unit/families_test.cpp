#include <gtest/gtest.h>

#include <algorithm>

#include "core/builder/builder.h"
#include "ops/compile.h"
#include "ops/profiles/ways.h"

namespace runner {
namespace {

Capabilities offering_matrices(std::string_view family) {
  return {.narrow_storage = true,
          .half_matrix = {16, 16, 16},
          .half_quads = Quads::Portable,
          .max_threads = 512,
          .max_buffers = kBindingSlots,
          .max_shared_bytes = 65536,
          .family = *family_named(family)};
}

std::vector<std::string> names_of(const Ways& ways) {
  std::vector<std::string> names;
  names.reserve(ways.others.size());
  for (const Alternative& other : ways.others) names.push_back(other.name);
  return names;
}

TEST(Families, AreToldApartByWhatTheirDriversSay) {
  EXPECT_EQ(family_of({0x8086, 0x9A49, false, 8}).name, "intel-before-arc");
  EXPECT_EQ(family_of({0x8086, 0x56A0, false, 8}).name, "intel-arc-a");
  EXPECT_EQ(family_of({0x8086, 0x64A0, false, 16}).name, "intel-xe2");
  EXPECT_EQ(family_of({0x1002, 0x163F, false, 32, false}).name, "amd-before-rdna3");
  EXPECT_EQ(family_of({0x1002, 0x744C, false, 32, true}).name, "amd-rdna3");
  EXPECT_EQ(family_of({0x14E4, 0x55701C33, false, 16}).name, "unknown");
}

TEST(Families, OnlyTuningTriesAnUnknownOnesMatrices) {
  const Ways ways = ways_to_use(offering_matrices("unknown"), {32, 64, 16});
  EXPECT_FALSE(ways.usual.half_matrix);
  EXPECT_EQ(ways.usual.half_quads, Quads::None);
  EXPECT_EQ(names_of(ways),
            (std::vector<std::string>{"quads in subgroups of 32", "matrices in subgroups of 32",
                                      "matrices in subgroups of 64", "no matrices in subgroups of 64"}));
}

TEST(Families, TuningGivesALayerItsOwnKernelAndSubgroupSize) {
  const Ways ways = ways_to_use(offering_matrices("amd-rdna3"), {32, 64, 16});
  GraphBuilder builder;
  const ValueId x = builder.input({DType::Float32, {64, 64}});
  const ValueId y = builder.matmul(builder.matmul(x, x), builder.input({DType::Float32, {64, 48}}));
  Target target{.device = ways.usual, .precision = Precision::Fp16, .alternatives = ways.others};
  const auto products = [&] {
    std::vector<Dispatch> dispatches = compile(builder.finish({&y, 1}), target).dispatches;
    std::erase_if(dispatches, [](const Dispatch& dispatch) { return !dispatch.kernel.starts_with("product"); });
    return dispatches;
  };
  target.tuned[products().back().layer_problem] = "no matrices in subgroups of 64";
  const std::vector<Dispatch> tuned = products();
  EXPECT_EQ(std::pair(tuned[0].kernel, tuned[0].subgroup_size),
            std::pair(std::string("product_half_quads_portable"), 32));
  EXPECT_EQ(std::pair(tuned[1].kernel, tuned[1].subgroup_size), std::pair(std::string("product_half"), 64));
}

TEST(SmallDevices, LongEpiloguesAreCutToEightBuffers) {
  GraphBuilder builder;
  const auto input = [&] { return builder.input({DType::Float32, {16, 16}}); };
  ValueId y = builder.matmul(input(), input());
  for (int i = 0; i < 9; ++i) y = builder.apply(ScalarOp::Add, {y, input()});
  const auto most_bindings = [&](int buffers) {
    const Program program = compile(builder.finish({&y, 1}), {.device = {.max_buffers = buffers}});
    const auto count = [](const Dispatch& dispatch) { return std::ssize(dispatch.bindings); };
    return count(std::ranges::max(program.dispatches, {}, count)) + kImplicitBindings;
  };
  EXPECT_EQ(most_bindings(8), 8);
  EXPECT_GT(most_bindings(kBindingSlots), 8);
}

}  // namespace
}  // namespace runner
