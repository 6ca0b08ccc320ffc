#include "core/model/kept_traces.h"

#include <gtest/gtest.h>

#include "core/reference/reference.h"
#include "tests/unit/lambda_model.h"

namespace runner {
namespace {

void nothing_else_is_live(std::vector<ValueId>& /*live*/) {}

/// Doubles its input, keeps the positive values on the host, and adds one.
ValueId keep_positive(GraphBuilder& builder, HostValues& host, ValueId x) {
  const auto filter = [](std::span<const Tensor> arguments) {
    std::vector<float> kept;
    std::ranges::copy_if(arguments[0].floats(), std::back_inserter(kept), [](float value) { return value > 0; });
    return std::vector{Tensor::of_floats({std::ssize(kept)}, kept)};
  };
  const ValueId doubled = builder.apply_scalar(ScalarOp::Multiply, x, 2);
  return builder.apply_scalar(ScalarOp::Add, host.compute({&doubled, 1}, "filter", nothing_else_is_live, filter)[0], 1);
}

/// Halves its input until the first value is below 1.
ValueId halve_in_a_loop(GraphBuilder& builder, HostValues& host, ValueId x) {
  while (true) {
    const ValueId is_small = builder.apply_scalar(ScalarOp::Less, builder.slice(x, 0, 0, 1), 1);
    const auto add_state = [&](std::vector<ValueId>& live) { live.push_back(x); };
    if (host.values_of({&is_small, 1}, "loop", add_state)[0].ints()[0] != 0) return x;
    x = builder.apply_scalar(ScalarOp::Multiply, x, 0.5);
  }
}

struct KeptRuns {
  explicit KeptRuns(const LambdaModel::Body& body) : model({-1}, body) {}

  std::vector<float> operator()(const std::vector<float>& values) {
    const Tensor output = kept.run(std::array{Tensor::of_floats({std::ssize(values)}, values)}).outputs.at(0);
    return {output.floats().begin(), output.floats().end()};
  }

  LambdaModel model;
  int evaluations = 0;
  KeptTraces kept{model, {}, [this](const Graph& graph, Digest /*key*/, std::span<const Tensor> inputs) {
                    ++evaluations;
                    return HostEvaluator().evaluate(graph, inputs);
                  }};
};

using Floats = std::vector<float>;

TEST(KeptTraces, AHostFunctionIsTracedOnceForEachShapeOfItsResults) {
  KeptRuns run(keep_positive);
  EXPECT_EQ(run({1, -1, 2}), Floats({3, 5}));
  EXPECT_EQ(run({-7, 3, 4}), Floats({7, 9}));
  EXPECT_EQ(run.model.traces(), 1);

  const int before = run.evaluations;
  EXPECT_EQ(run({-1, 5, -1}), Floats({11}));
  EXPECT_EQ(run.evaluations - before, 2) << "leaving the kept trace must repeat no work";
  EXPECT_EQ(run({-1, -1, -1}), Floats());
  EXPECT_EQ(run.model.traces(), 3);

  EXPECT_EQ(run({6, -1, -1}), Floats({13}));
  EXPECT_EQ(run({0, 0, 0}), Floats());
  EXPECT_EQ(run({8, 9, 0}), Floats({17, 19}));
  EXPECT_EQ(run.model.traces(), 3);
}

TEST(KeptTraces, ALoopIsTracedOnceForEachNumberOfTrips) {
  KeptRuns run(halve_in_a_loop);
  for (int round = 0; round < 2; ++round) {
    const auto second = static_cast<float>(8 + 8 * round);
    EXPECT_EQ(run({3, second}), Floats({0.75F, second / 4}));
    EXPECT_EQ(run({0.5F, second}), Floats({0.5F, second}));
    EXPECT_EQ(run({5, second}), Floats({0.625F, second / 8}));
    EXPECT_EQ(run.model.traces(), 3);
  }
  EXPECT_EQ(run({3}), Floats({0.75F}));
  EXPECT_EQ(run.model.traces(), 4);
}

}  // namespace
}  // namespace runner
