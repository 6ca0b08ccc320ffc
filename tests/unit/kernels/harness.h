#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>

#include "core/base/format.h"
#include "core/builder/builder.h"
#include "ops/plan/program.h"
#include "ops/plan/target.h"

// Kernel tests fill a graph with a table of cases, and compare the best device present with the host reference.
// They run under the validation layer with poisoned memory, unless RUNNER_OVERRIDES names other checks.
namespace runner::kernel_test {

/// One way to run a graph.
struct Path {
  const char* name;
  Precision precision;
  const char* overrides;
  /// Activations come from products and go to products, as in a network: channels last, padded, and in the path's
  /// precision. Otherwise they are the graph's own row-major fp32 inputs and outputs.
  bool inside_network;
};

void PrintTo(const Path& path, std::ostream* stream);

inline constexpr Path kFp32{"Fp32", Precision::Fp32, "", false};
inline constexpr Path kLeastDevice{
    "LeastDevice", Precision::Fp32,
    "no-narrow,no-subgroups,no-matrix,no-dot,max-groups=2,max-buffers=8,max-shared=16384,max-threads=256", true};
inline constexpr Path kFp16{"Fp16", Precision::Fp16, "", true};
inline constexpr Path kFp16FromHost{"Fp16FromHost", Precision::Fp16, "max-groups=3", false};
inline constexpr Path kFp16WithoutMatrices{"Fp16WithoutMatrices", Precision::Fp16, "no-matrix", true};
inline constexpr Path kFp16WithoutQuads{"Fp16WithoutQuads", Precision::Fp16, "no-quads", true};
inline constexpr Path kFp16OnAnyMatrices{"Fp16OnAnyMatrices", Precision::Fp16, "no-quads,no-portable-quads", true};
inline constexpr Path kEmulatedQuads{"EmulatedQuads", Precision::Fp16, "emulate-quads", true};
inline constexpr Path kBf16{"Bf16", Precision::Bf16, "", true};

/// A result may differ from the reference by `relative * |expected| + absolute`.
struct Tolerance {
  double relative = 0, absolute = 0;
};
inline constexpr Tolerance kExact{};

class KernelTest : public testing::TestWithParam<Path> {
 protected:
  /// Skips a precision that the device lacks.
  void SetUp() override;

  Index pick(Index low, Index high);
  /// Uniform numbers that the path's precision holds exactly.
  Tensor random_floats(Shape shape, double low = -1, double high = 1);
  Tensor random_ints(Shape shape, Index low, Index high, DType dtype = DType::Int32);

  ValueId input(const Tensor& values);
  /// A random input, as the path presents it. Inside a network, `channel_axis` is contiguous.
  ValueId activation(Shape shape, int channel_axis = 1, double low = -1, double high = 1);
  ValueId activation(const Tensor& values, int channel_axis = 1);
  ValueId weights(Shape shape) { return b.constant(random_floats(std::move(shape))); }

  /// Adds a case. Without a tolerance, it gets the precision's, as a fraction of the largest expected value.
  void expect(std::string name, ValueId result, std::optional<Tolerance> tolerance = {});
  /// As `expect`, for a result that the path passes on as an activation.
  void expect_activation(std::string name, ValueId result, int channel_axis = 1);

  /// Runs all the cases twice, and demands the same bits both times.
  void check();
  /// Runs them with each variant that tuning could choose; on a software device, with a sample of them.
  void check_variants();
  Program compiled() const;
  /// Compares two graphs of the inputs so far, both on the host.
  void expect_same_on_host(const Graph& original, const Graph& rewritten) const;
  /// Forgets the graph and its cases.
  void start_again(std::uint64_t seed);

  GraphBuilder b;
  Target target;
  /// `check` also demands the same bits from the kernels' generic builds.
  bool compares_generic = std::getenv("RUNNER_TEST_GENERIC") != nullptr;
  double roundings = 1;  ///< Scales the default tolerance, for cases that pass through many layers.

 private:
  struct Case {
    std::string name;
    std::optional<Tolerance> tolerance;
  };

  ValueId through_product(ValueId x, int channel_axis);
  void compare(const Case& test, const Tensor& actual, const Tensor& expected) const;

  std::uint64_t seed_ = 1;
  std::vector<Tensor> inputs_;
  std::vector<ValueId> results_;
  std::vector<Case> cases_;
};

/// Declares a suite of TEST_Ps that runs on these paths.
#define KERNEL_SUITE(suite, ...)      \
  class suite : public KernelTest {}; \
  INSTANTIATE_TEST_SUITE_P(Kernel, suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

}  // namespace runner::kernel_test
