#include "runtime/engine/engine.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/graph/seeded.h"
#include "core/reference/reference.h"
#include "tasks/verify/compare.h"

namespace runner {
namespace {

Tensor random(Shape shape, std::uint64_t seed = 0) {
  return seeded_tensor({DType::Float32, std::move(shape)}, seed);
}

template <typename Build>
Graph graph_on(const Tensor& input, Build build) {
  GraphBuilder builder;
  builder.set_layer("layer");
  return builder.finish(std::array{build(builder, builder.input(input.type()))});
}

Graph linear_layer(const Tensor& input, const Tensor& weights) {
  return graph_on(input, [&](GraphBuilder& b, ValueId x) { return b.matmul(x, b.constant(weights)); });
}

/// A slice's start is no part of its pipeline, so any number of these different graphs compile quickly.
Graph window_at(const Tensor& input, Index start) {
  return graph_on(input, [&](GraphBuilder& b, ValueId x) { return b.slice(x, 0, 4 * start, 4); });
}

bool has_widened(CompiledGraph& compiled) {
  return !compiled.executable().program().precision.fp32_layers.empty();
}

TEST(Engine, GivesTheSameBitsAHundredTimes) {
  const std::array input{random({19, 130})};
  const Graph graph = linear_layer(input[0], random({130, 37}, 1));
  for (const char* overrides : {"", "validate,poison"}) {
    Device device({.overrides = overrides});
    Engine engine(device, {});
    const std::vector<Tensor> first = engine.evaluate(graph, input);
    for (int run = 1; run < 100; ++run) ASSERT_TRUE(compare_runs(first, engine.evaluate(graph, input)).passed);
  }
}

TEST(Engine, UploadsWeightsOnceForAllShapes) {
  Device device({});
  Engine engine(device, {.precision = Precision::Fp32});
  const Tensor weights = random({64, 48}, 1);
  for (const Index rows : {40, 97, 40}) {
    const std::array input{random({rows, 64})};
    const Graph graph = linear_layer(input[0], weights);
    const Finding finding =
        compare("", engine.evaluate(graph, input)[0], HostEvaluator().evaluate(graph, input)[0], {.absolute = 1e-4});
    EXPECT_TRUE(finding.passed) << finding.detail;
    EXPECT_EQ(device.statistics().uploaded_weight_bytes, 4 * weights.size());
  }
}

TEST(Engine, MemoryStaysFlatOverManyPlans) {
  const std::array input{random({8000})};
  for (const std::optional<Index> budget : {std::optional<Index>(), std::optional<Index>(100'000)}) {
    Device device({.max_memory = budget});
    Engine engine(device, {});
    Index warm = 0;
    for (Index start = 0; start < 2000; ++start) {
      ASSERT_EQ(engine.evaluate(window_at(input[0], start), input)[0].floats()[0], input[0].floats()[4 * start]);
      if (start < 100) warm = std::max(warm, device.statistics().allocated_bytes);
      ASSERT_LE(device.statistics().allocated_bytes, warm);
    }
  }
}

TEST(Engine, WeightsPastFp16RunInFp32UnlessItWasForced) {
  Device device({.overrides = "pretend-gpu"});
  const std::array input{random({8, 16})};
  const Tensor weights = random({16, 8}, 1);
  weights.floats()[5] = 1e6F;
  const Graph graph = linear_layer(input[0], weights);

  std::string warning;
  const auto compiled = Engine(device, {.warn = [&](const std::string& text) { warning = text; }}).compile(graph);
  EXPECT_EQ(compiled->executable().program().precision.fp32_layers, std::vector<std::string>{"layer"});
  EXPECT_TRUE(warning.starts_with("layer: a weight overflows fp16")) << warning;
  const Tolerance tolerance = default_tolerance(Precision::Fp32);
  EXPECT_TRUE(compare("", compiled->run(input)[0], HostEvaluator().evaluate(graph, input)[0], tolerance).passed);
  EXPECT_THROW(Engine(device, {.precision = Precision::Fp16}).compile(graph), Error);
}

TEST(Engine, InputsThatTheHostRoundsRunAgainUnroundedOnOverflow) {
  const std::array input{random({64, 64})};
  const Graph graph = linear_layer(input[0], random({64, 8}, 1));
  Device device({});
  const Target target{.device = device.info().capabilities, .precision = Precision::Fp16, .half_inputs = true};
  CompiledGraph compiled(device, graph, target, {});
  ASSERT_EQ(compiled.executable().input(0).size(), input[0].bytes().size() / 2);
  for (const float value : {1.0F, 7e4F, 2.0F}) {
    input[0].floats()[5] = value;
    const Tensor got = compiled.run(input)[0].reshaped({512}), expected = HostEvaluator().evaluate(graph, input)[0];
    const bool overflows = value > 6e4F;
    EXPECT_EQ(has_widened(compiled), overflows);
    // Rows after the first don't read the large value, so they show whether the others were rounded.
    for (Index i = 8; i < got.size(); ++i) ASSERT_NEAR(got.number(i), expected.number(i), overflows ? 2e-5 : 2e-2);
  }
}

TEST(Engine, SeesAnOverflowBetweenTwoLayersOfOneKernel) {
  const std::array input{random({1, 8, 3, 3})};
  const Tensor large = random({32, 8, 3, 3}, 1);
  for (float& value : large.floats()) value *= 1e4F;
  const Graph graph = graph_on(input[0], [&](GraphBuilder& b, ValueId x) {
    const ValueId middle = b.convolution(x, b.constant(large), {{.size = {3, 3}}}, {1, 1});
    return b.convolution(middle, b.constant(random({32, 32, 1, 1}, 2)), {}, {1, 1});
  });
  Device device({.overrides = "emulate-quads"});
  CompiledGraph compiled(device, graph, {.device = device.info().capabilities, .precision = Precision::Fp16}, {});
  ASSERT_EQ(compiled.executable().program().dispatches.back().kernel, "product_pair_emulated");
  compiled.run(input);
  EXPECT_FALSE(has_widened(compiled));
  for (float& value : input[0].floats()) value *= 100;
  const Tensor got = compiled.run(input)[0], expected = HostEvaluator().evaluate(graph, input)[0];
  EXPECT_TRUE(has_widened(compiled));
  EXPECT_TRUE(compare("", got, expected, default_tolerance(Precision::Fp32)).passed);
}

TEST(Engine, AnInputStaysInFp32IfMoreThanProductsReadIt) {
  const Tensor input = random({64, 64});
  const Graph graph =
      graph_on(input, [](GraphBuilder& b, ValueId x) { return b.apply(ScalarOp::Add, {b.matmul(x, x), x}); });
  Device device({});
  const Target target{.device = device.info().capabilities, .precision = Precision::Fp16, .half_inputs = true};
  EXPECT_EQ(CompiledGraph(device, graph, target, {}).executable().input(0).size(), input.bytes().size());
}

TEST(Engine, RefusesInputsOfAnotherType) {
  Device device({});
  const auto compiled = Engine(device, {}).compile(window_at(random({8}), 1));
  EXPECT_THROW(compiled->run({}), Error);
  EXPECT_THROW(compiled->run(std::array{random({9})}), Error);
  EXPECT_THROW(compiled->run(std::array{Tensor({DType::Int32, {8}})}), Error);
}

TEST(Check, OneBitMakesTwoRunsDiffer) {
  const std::array first{Tensor::of_floats({2}, std::array{1.0F, 0.0F})};
  const std::array second{Tensor::of_floats({2}, std::array{1.0F, -0.0F})};
  EXPECT_TRUE(compare_runs(first, first).passed);
  EXPECT_FALSE(compare_runs(first, second).passed);
}

TEST(Check, IndicesMustBeExactAtAnyPrecision) {
  const Tensor got = Tensor::of_ints({2}, std::array{1000, 7}), expected = Tensor::of_ints({2}, std::array{1001, 7});
  EXPECT_FALSE(compare("", got, expected, kAfterInt8Layers).passed);
  EXPECT_TRUE(compare("", got, expected, {.absolute = 1}).passed);
}

}  // namespace
}  // namespace runner
