// The default precision of a GPU, against the host reference. A software device is made to choose as a GPU does.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/base/error.h"
#include "core/builder/builder.h"
#include "core/graph/seeded.h"
#include "core/reference/reference.h"
#include "runtime/engine/engine.h"
#include "tests/unit/kernels/seeds.h"

namespace runner {
namespace {

using Layers = std::vector<std::string>;

Tensor scaled_random(Shape shape, double scale, std::uint64_t seed) {
  const Tensor values = seeded_tensor({DType::Float32, std::move(shape)}, seed);
  for (float& value : values.floats()) value *= static_cast<float>(scale);
  return values;
}

double norm_of(const Tensor& values) {
  double squares = 0;
  for (const double value : values.floats()) squares += value * value;
  return std::sqrt(squares);
}

double relative_error(const Tensor& got, const Tensor& expected) {
  double squares = 0;
  for (Index i = 0; i < got.size(); ++i) squares += std::pow(got.number(i) - expected.number(i), 2);
  return std::sqrt(squares) / norm_of(expected);
}

/// A builder of named layers, whose random weights keep the size of their input, times a gain.
struct NamedLayers : GraphBuilder {
  std::uint64_t seed = 100;

  ValueId floats(Shape shape) { return input({DType::Float32, std::move(shape)}); }
  ValueId random(Shape shape, double scale) { return constant(scaled_random(std::move(shape), scale, ++seed)); }
  ValueId plus(ValueId x, ValueId y) { return apply(ScalarOp::Add, {x, y}); }
  ValueId times(ValueId x, ValueId y) { return apply(ScalarOp::Multiply, {x, y}); }
  ValueId relu(ValueId x) { return apply(ScalarOp::Relu, {x}); }

  ValueId linear(const char* name, ValueId x, double gain = 1) {
    set_layer(name);
    const Index depth = shape(x).back();
    return matmul(x, random({depth, 16}, gain * std::sqrt(3.0 / static_cast<double>(depth))));
  }
  ValueId biased(const char* name, ValueId x, double gain = 1) {
    const ValueId product = linear(name, x, gain);
    return plus(product, random({16}, 0.5));
  }
  /// Of 8 channels of 4 x 4.
  ValueId convolve(const char* name, ValueId x, double gain, Index side, Index groups = 1) {
    set_layer(name);
    const double scale = gain * std::sqrt(3.0 * static_cast<double>(groups) / static_cast<double>(8 * side * side));
    const Window window{.size = {side, side}, .pad = {side / 2, side / 2}};
    return convolution(x, random({8, 8 / groups, side, side}, scale), {window, groups}, {4, 4});
  }
  /// Of 8 positions of 16 features, with one head.
  ValueId attend(ValueId x, ValueId values, std::optional<ValueId> mask = {}) {
    const auto as_head = [&](ValueId y) { return reshape(y, {1, 1, 8, 16}); };
    const ValueId q = as_head(biased("query", x)), k = as_head(biased("key", x));
    set_layer("attention");
    return reshape(attention(q, k, as_head(values), mask, 0.25F), {8, 16});
  }
  Graph giving(ValueId y) const { return finish({&y, 1}); }
};

class AutoPrecision : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    const char* chosen = std::getenv("RUNNER_OVERRIDES");
    device = new Device({.overrides = std::string("pretend-gpu,") + (chosen != nullptr ? chosen : "")});
  }
  static void TearDownTestSuite() { delete device; }
  void SetUp() override {
    if (!device->info().capabilities.narrow_storage) GTEST_SKIP() << "The device has no fp16";
  }

  /// Runs it, and returns its distance from the host reference.
  static double error_of(CompiledGraph& compiled, const Graph& graph, const std::vector<Tensor>& inputs) {
    return relative_error(compiled.run(inputs)[0], HostEvaluator().evaluate(graph, inputs)[0]);
  }

  /// Expects a result this close from the first run, with no warning.
  void expect_right_at_once(const Graph& graph, const std::vector<Tensor>& inputs, const Layers& fp32_layers) {
    const auto compiled = engine.compile(graph);
    EXPECT_LT(error_of(*compiled, graph, inputs), 3e-3);
    EXPECT_EQ(compiled->attempts(), 1);
    EXPECT_EQ(warnings, Layers{});
    const UsedPrecision used = engine.take_used_precision();
    EXPECT_EQ(used.precision, Precision::Fp16);
    EXPECT_EQ(used.fp32_layers, fp32_layers);
  }

  static inline Device* device = nullptr;
  std::vector<std::string> warnings;
  Engine engine{*device, {.warn = [this](const std::string& text) { warnings.push_back(text); }}};
  NamedLayers net;
};

/// A small network with two gains, which a property test scales along with the input.
struct Family {
  const char* name;
  Shape input;
  ValueId (*build)(NamedLayers& net, ValueId x, double first, double second);
  Layers fp32_layers;  ///< By rule.
};

const Family kFamilies[] = {
    {"linear",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.linear("b", n.relu(n.linear("a", x, first)), second);
     }},
    {"biased",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.biased("c", n.relu(n.biased("b", n.relu(n.linear("a", x, first)), second)));
     }},
    {"residual",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.linear("c", n.plus(n.linear("b", n.relu(n.linear("a", x, first)), second), x));
     }},
    {"normalised",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.linear("b", n.normalize(n.linear("a", x, first), {1, 2, 1e-5F}), second);
     }},
    {"normalised with a tiny epsilon",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.linear("b", n.normalize(n.linear("a", x, first), {1, 2, 1e-12F}), second);
     },
     {"a"}},
    {"gated",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       const ValueId gate = n.apply(ScalarOp::Silu, {n.linear("a", x, first)});
       return n.linear("c", n.times(gate, n.linear("b", x, second)));
     }},
    {"attending",
     {8, 16},
     [](NamedLayers& n, ValueId x, double first, double second) {
       return n.linear("b", n.attend(n.normalize(x, {1, 2, 1e-5F}), n.linear("a", x, first)), second);
     }},
    {"convolving",
     {1, 8, 4, 4},
     [](NamedLayers& n, ValueId x, double first, double second) {
       const ValueId features = n.convolve("b", n.relu(n.convolve("a", x, first, 3)), second, 3, 8);
       return n.reduce(n.convolve("c", n.relu(features), 1, 1), Reduce::Kind::Mean, {2, 3});
     }},
};

TEST_F(AutoPrecision, IsWithinFivePercentAtEveryScale) {
  std::vector<std::unique_ptr<CompiledGraph>> earlier;  // They keep their pipelines for the later ones.
  for (const Family& family : kFamilies) {
    for (const int seed : kernel_test::test_seeds(6)) {
      const Tensor exponents = scaled_random({5}, 8, seed * 16 + (&family - kFamilies));
      const auto scale = [&](Index i) { return std::pow(10.0, exponents.number(i)); };
      NamedLayers network{.seed = static_cast<std::uint64_t>(seed) * 100};
      const Graph graph = network.giving(family.build(network, network.floats(family.input), scale(0), scale(1)));
      const auto& compiled = earlier.emplace_back(engine.compile(graph));
      for (const double size : {scale(2), scale(3), scale(4), 1e-8, 1e8}) {
        const std::vector input{scaled_random(family.input, size, seed)};
        EXPECT_LT(error_of(*compiled, graph, input), 0.05) << family.name << ", seed " << seed << ": gains of "
                                                           << scale(0) << " and " << scale(1) << ", inputs of " << size;
      }
    }
  }
}

TEST_F(AutoPrecision, OrdinaryValuesRunOnceInFp16) {
  for (const Family& family : kFamilies) {
    SCOPED_TRACE(family.name);
    NamedLayers network;
    const Graph graph = network.giving(family.build(network, network.floats(family.input), 1, 1));
    expect_right_at_once(graph, {scaled_random(family.input, 1, 1)}, family.fp32_layers);
  }
}

TEST_F(AutoPrecision, BiasesLeaveNothingToWatch) {
  const Graph graph = net.giving(net.biased("b", net.relu(net.biased("a", net.floats({8, 16})))));
  EXPECT_TRUE(engine.compile(graph)->executable().program().precision.gauges.empty());
}

TEST_F(AutoPrecision, PhasesAreComputedInFp32) {
  const ValueId phases = net.linear("phases", net.linear("positions", net.floats({8, 16})));
  const Graph graph = net.giving(net.biased("after", net.apply(ScalarOp::Sin, {phases})));
  expect_right_at_once(graph, {scaled_random({8, 16}, 1000, 1)}, {"positions", "phases"});
}

TEST_F(AutoPrecision, WhatALogarithmReadsIsComputedInFp32) {
  const ValueId power = net.apply(ScalarOp::Square, {net.linear("spectrum", net.floats({8, 16}))});
  const ValueId level = net.apply(ScalarOp::Log, {net.apply_scalar(ScalarOp::Add, power, 1e-12)});
  expect_right_at_once(net.giving(net.biased("after", level)), {scaled_random({8, 16}, 1e-5, 1)}, {"spectrum"});
}

TEST_F(AutoPrecision, TinyWeightsAreKeptInFp32) {
  const Graph graph = net.giving(net.linear("tiny", net.relu(net.biased("a", net.floats({8, 16}))), 1e-7));
  expect_right_at_once(graph, {scaled_random({8, 16}, 1, 1)}, {"tiny"});
}

TEST_F(AutoPrecision, TinyChannelsThatAreRestoredLater) {
  const Tensor down = scaled_random({16, 16}, 0.4, 1), up = scaled_random({16, 16}, 0.4, 2);
  const Tensor small({DType::Float32, {16}}), large({DType::Float32, {16}});
  for (Index i = 0; i < 16; ++i) large.floats()[i] = 1 / (small.floats()[i] = i < 8 ? 1e-7F : 1);
  for (Index i = 0; i < 16 * 16; ++i) {
    down.floats()[i] *= small.floats()[i % 16];
    up.floats()[i] *= large.floats()[i / 16];
  }
  const std::vector input{scaled_random({8, 16}, 1, 1)};
  const ValueId x = net.floats({8, 16});
  net.set_layer("down");
  const ValueId middle = net.relu(net.reshape(net.matmul(x, net.constant(down)), {2, 4, 16}));
  for (const ValueId restored :
       {net.times(middle, net.constant(large)), net.apply(ScalarOp::Divide, {middle, net.constant(small)})}) {
    expect_right_at_once(net.giving(net.biased("after", restored)), input, {"down"});
  }
  net.set_layer("up");
  const Graph graph = net.giving(net.matmul(middle, net.constant(up)));
  const auto compiled = engine.compile(graph);
  EXPECT_LT(error_of(*compiled, graph, input), 3e-3);
  EXPECT_EQ(compiled->attempts(), 1);
}

TEST_F(AutoPrecision, ADivisorRestoresChannelsThatKeepOnlyAFewBits) {
  const Tensor down = scaled_random({256, 16}, 0.1, 1), small({DType::Float32, {16}});
  for (Index i = 0; i < 16; ++i) small.floats()[i] = i < 8 ? 2e-6F : 1;
  for (Index i = 0; i < 256 * 16; ++i) down.floats()[i] *= small.floats()[i % 16];
  const ValueId x = net.floats({8, 256});
  net.set_layer("down");
  const ValueId restored =
      net.apply(ScalarOp::Divide, {net.relu(net.matmul(x, net.constant(down))), net.constant(small)});
  expect_right_at_once(net.giving(net.biased("after", restored)), {scaled_random({8, 256}, 1, 1)}, {"down"});
}

TEST_F(AutoPrecision, ATinyRowAmongLargeOnesSurvivesItsNormalisation) {
  const std::vector input{scaled_random({8, 16}, 1, 1)};
  for (float& value : input[0].floats().first(16)) value *= 1e-7F;
  const ValueId y = net.linear("a", net.floats({8, 16}));
  const ValueId squares = net.reduce(net.apply(ScalarOp::Square, {y}), Reduce::Kind::Sum, {1});
  const ValueId unit = net.apply(ScalarOp::Divide, {y, net.apply(ScalarOp::Sqrt, {squares})});
  expect_right_at_once(net.giving(net.biased("after", net.normalize(y, {1, 2, 1e-20F}))), input, {"a"});
  // Nothing says that a quotient is back in range, so its reader is widened too.
  expect_right_at_once(net.giving(net.biased("last", net.biased("after", unit))), input, {"a", "after"});
}

TEST_F(AutoPrecision, ABiasDoesNotDrownAFaintSignalBeforeInstanceNormalisation) {
  const ValueId product = net.convolve("a", net.floats({1, 8, 4, 4}), 1, 3);
  const ValueId normalised = net.normalize(net.plus(product, net.random({8, 1, 1}, 1)), {2, 4, 1e-5F});
  expect_right_at_once(net.giving(net.convolve("b", normalised, 1, 1)), {scaled_random({1, 8, 4, 4}, 1e-3, 1)}, {});
}

TEST_F(AutoPrecision, ALargeTensorDoesNotVouchForItsTinyPart) {
  const Tensor weights = scaled_random({16, 16}, 0.4, 1), factors = scaled_random({16}, 1, 2);
  for (Index i = 0; i < 16 * 16; ++i) weights.floats()[i] *= i % 16 < 8 ? 1e-8F : 1;
  for (float& factor : factors.floats().first(8)) factor *= 1e-8F;
  const ValueId features = net.relu(net.biased("a", net.floats({8, 16})));
  net.set_layer("uneven");
  const ValueId by_weights = net.matmul(features, net.constant(weights));
  const ValueId by_factors = net.times(net.biased("scaled", features), net.constant(factors));
  for (const ValueId whole : {by_weights, by_factors}) {
    expect_right_at_once(net.giving(net.linear("other", net.slice(whole, 1, 8, 8))), {scaled_random({8, 16}, 1, 1)},
                         {});
  }
  for (const ValueId whole : {by_weights, by_factors}) {
    const Graph graph = net.giving(net.linear("after", net.slice(whole, 1, 0, 8)));
    EXPECT_LT(error_of(*engine.compile(graph), graph, {scaled_random({8, 16}, 1, 1)}), 3e-3);
    EXPECT_FALSE(std::exchange(warnings, {}).empty());
  }
}

TEST_F(AutoPrecision, WhatRoundingLeavesIsComputedInFp32) {
  const ValueId y = net.biased("b", net.biased("a", net.floats({8, 16})));
  for (const ScalarOp rounding : {ScalarOp::RoundEven, ScalarOp::Floor}) {
    const ValueId fraction = net.apply(ScalarOp::Subtract, {y, net.apply(rounding, {y})});
    expect_right_at_once(net.giving(net.biased("after", fraction)), {scaled_random({8, 16}, 100, 1)}, {"a", "b"});
  }
}

TEST_F(AutoPrecision, ASignalSurvivesALargeOffset) {
  const ValueId x = net.floats({8, 16});
  const ValueId raised = net.apply_scalar(ScalarOp::Add, net.linear("raise", x), 1000);
  expect_right_at_once(net.giving(net.biased("after", net.normalize(raised, {1, 2, 1e-5F}))),
                       {scaled_random({8, 16}, 1, 1)}, {"raise"});

  // The input has the offset, and a bias takes it away.
  const Tensor weights = scaled_random({16, 16}, 0.4, 1), bias({DType::Float32, {16}});
  std::ranges::fill(bias.floats(), 0.0F);
  for (Index i = 0; i < 16 * 16; ++i) bias.floats()[i % 16] -= 1000 * weights.floats()[i];
  net.set_layer("centre");
  const ValueId centred = net.plus(net.matmul(x, net.constant(weights)), net.constant(bias));
  const std::vector input{scaled_random({8, 16}, 1, 1)};
  for (float& value : input[0].floats()) value += 1000;
  expect_right_at_once(net.giving(net.biased("after", net.normalize(centred, {1, 2, 1e-5F}))), input, {"centre"});
}

TEST_F(AutoPrecision, MasksStayOnTheFastPath) {
  const float kInfinity = std::numeric_limits<float>::infinity();
  for (const bool fused : {true, false}) {
    NamedLayers network;
    const ValueId x = network.floats({8, 16}), mask = network.floats({8, 8});
    const ValueId values = network.biased("value", x);
    ValueId mixed = 0;
    if (fused) {
      mixed = network.attend(x, values, mask);
    } else {
      const ValueId weights =
          network.softmax(network.plus(network.slice(network.biased("scores", x), 1, 0, 8), mask), 1);
      mixed = network.matmul(weights, values);
    }
    const Graph graph = network.giving(network.biased("after", mixed));
    for (const float hidden : {-1e4F, -1e9F, std::numeric_limits<float>::lowest(), -kInfinity}) {
      SCOPED_TRACE(testing::Message() << "fused " << fused << ", mask " << hidden);
      const Tensor padding({DType::Float32, {8, 8}});
      // The last row is masked whole, unless that would make it NaN.
      for (Index i = 0; i < 64; ++i) padding.floats()[i] = i % 8 >= 5 || (i >= 56 && hidden != -kInfinity) ? hidden : 0;
      expect_right_at_once(graph, {scaled_random({8, 16}, 1, 1), padding}, {});
    }
  }
}

/// Its middle is 10,000 times its input, so inputs of 100 overflow there. Inputs of 1e-7 underflow.
Graph with_a_narrow_range(NamedLayers& net, Shape shape = {8, 16}) {
  const ValueId middle = net.relu(net.linear("up", net.floats(std::move(shape)), 1e4));
  const ValueId normalised = net.normalize(net.linear("down", middle, 1e-3), {1, 2, 1e-8F});
  return net.giving(net.biased("last", net.relu(net.biased("next", normalised))));
}

TEST_F(AutoPrecision, WidensOnlyWhatNeedsItAndRunsLaterItemsOnce) {
  const Graph graph = with_a_narrow_range(net);
  for (const auto& [size, warning] : {std::pair{100.0, "up: a value overflows"}, {1e-7, "up: values underflow"}}) {
    warnings.clear();
    const auto compiled = engine.compile(graph);
    for (const std::uint64_t item : {1, 2, 3}) {
      EXPECT_LT(error_of(*compiled, graph, {scaled_random({8, 16}, size, item)}), 3e-3);
      EXPECT_EQ(compiled->attempts() == 1, item > 1) << size;
    }
    EXPECT_EQ(engine.take_used_precision().fp32_layers, (Layers{"up", "down"}));
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_TRUE(warnings[0].starts_with(warning)) << warnings[0];
  }
}

TEST_F(AutoPrecision, ItemsThatNeedAllOfFp32RunOnceToo) {
  // Six branches, which leave fp16's range one by one. Overflows are found first, so they come last in the graph.
  // The fourth widening takes the rest of the graph with it, and the fifth all of it.
  const ValueId x = net.floats({8, 16});
  std::vector<ValueId> results;
  for (const char* name : {"t1", "t2"})
    results.push_back(net.linear(name, net.relu(net.linear(name, net.apply_scalar(ScalarOp::Multiply, x, 1e-9)))));
  for (const char* name : {"h1", "h2", "h3", "h4"})
    results.push_back(net.biased(name, net.relu(net.linear(name, x, 1e4))));
  const Graph graph = net.finish(results);
  const auto compiled = engine.compile(graph);
  for (const std::uint64_t item : {1, 2, 3}) {
    EXPECT_LT(error_of(*compiled, graph, {scaled_random({8, 16}, 100, item)}), 1e-5);
    EXPECT_EQ(compiled->attempts(), item == 1 ? 1 + kLocalWidenings + 2 : 1);
  }
  EXPECT_EQ(engine.take_used_precision().precision, Precision::Fp32);
}

TEST_F(AutoPrecision, AResultDoesNotDependOnWhatRanBefore) {
  const Graph graph = with_a_narrow_range(net);
  const auto seasoned = engine.compile(graph);
  for (const double size : {100.0, 1.0, 1e-7, 100.0, 3.0, 1e8, 100.0, 1e-7, 1e-5, 1.0}) {
    const std::array input{scaled_random({8, 16}, size, 1)};
    const Tensor fresh = Engine(*device, {}).evaluate(graph, input)[0];
    EXPECT_TRUE(std::ranges::equal(seasoned->run(input)[0].words(), fresh.words())) << size;
  }
}

TEST_F(AutoPrecision, EachItemOfABatchIsJudgedAlone) {
  const auto compiled = engine.compile(with_a_narrow_range(net, {24, 16}), 3);
  const auto run = [&](const std::array<double, 3>& sizes) {
    for (Index place = 0; place < 3; ++place) compiled->write_input(0, scaled_random({8, 16}, sizes[place], 1), place);
    compiled->submit();
    return compiled->collect_batch(3).must_run_alone;
  };
  EXPECT_EQ(run({1, 1, 1}), (std::vector{false, false, false}));
  // The batch ran again for the odd item, in a precision that the others must not get.
  EXPECT_EQ(run({1, 1e-7, 1}), (std::vector{true, false, true}));
  EXPECT_EQ(run({100, 100, 1}), (std::vector{false, false, true}));
  EXPECT_EQ(run({100, 100, 100}), (std::vector{false, false, false}));
  EXPECT_EQ(compiled->attempts(), 1);
}

TEST_F(AutoPrecision, ZerosAreNoCauseForAWarning) {
  const Graph graph = net.giving(net.linear("b", net.relu(net.linear("a", net.floats({8, 16})))));
  EXPECT_EQ(norm_of(engine.evaluate(graph, std::array{scaled_random({8, 16}, 0, 1)})[0]), 0);
  EXPECT_EQ(warnings, Layers{});
}

TEST_F(AutoPrecision, ForcedFp16FailsOnOverflowAndWarnsOfUnderflow) {
  Engine forced(*device,
                {.precision = Precision::Fp16, .warn = [&](const std::string& text) { warnings.push_back(text); }});
  const Graph graph = with_a_narrow_range(net);
  EXPECT_THROW(forced.evaluate(graph, std::array{scaled_random({8, 16}, 100, 1)}), Error);
  forced.evaluate(graph, std::array{scaled_random({8, 16}, 1e-7, 1)});
  EXPECT_EQ(warnings, Layers{"up: values may underflow fp16, so the result may be wrong"});
}

}  // namespace
}  // namespace runner
