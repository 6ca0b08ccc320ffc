#include "core/model/host_values.h"

#include <gtest/gtest.h>

#include "core/reference/reference.h"

namespace runner {
namespace {

/// A loop that doubles its state, and brings it to the host on each trip.
class Forgetting : public testing::Test, HostEvaluator {
 protected:
  void trip(ValueId first_forgettable = 0) {
    states.push_back(builder.apply_scalar(ScalarOp::Multiply, states.back(), 2));
    const std::vector live = {states.back()};
    host.fetch(live, live);
    host.forget(first_forgettable, live);
  }

  /// Gives how many nodes that took.
  std::size_t expect_value(ValueId value, float expected) {
    nodes_ = 0;
    EXPECT_EQ(host.fetch({&value, 1}, {}).front().floats()[0], expected);
    return nodes_;
  }

  GraphBuilder builder;
  const std::vector<Tensor> inputs = {Tensor::of_floats({1}, std::vector{1.0F})};
  const RunTimeValues run_time{*this, inputs};
  std::vector<ValueId> states = {builder.input(inputs[0].type())};
  HostValues host{builder, &run_time};

 private:
  std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> tensors) override {
    nodes_ += graph.nodes.size();
    return HostEvaluator::evaluate(graph, tensors);
  }

  std::size_t nodes_ = 0;
};

TEST_F(Forgetting, OnlyTheLatestStateStaysAndTheOthersAreComputedAgain) {
  for (int count = 0; count < 4; ++count) trip();
  EXPECT_EQ(expect_value(states[4], 16), 0);
  EXPECT_EQ(expect_value(states[3], 8), 3);
  EXPECT_EQ(expect_value(states[0], 1), 0);
}

TEST_F(Forgetting, AStateStaysUntilItsLastReaderHasRun) {
  trip();
  const ValueId negated = builder.apply_scalar(ScalarOp::Multiply, states[1], -1);
  trip();
  trip();
  EXPECT_EQ(expect_value(negated, -2), 1);
  trip();
  EXPECT_EQ(expect_value(states[1], 2), 1);
}

TEST_F(Forgetting, AStateStaysForAnExpectedReader) {
  trip();
  host.expect_reader(states[1]);
  trip();
  EXPECT_EQ(expect_value(states[1], 2), 0);
}

TEST_F(Forgetting, AnInnerLoopLeavesTheStateOfAnOuterOne) {
  trip();
  trip(states[1] + 1);
  trip(states[1] + 1);
  EXPECT_EQ(expect_value(states[1], 2), 0);
  EXPECT_EQ(expect_value(states[2], 4), 1);
}

}  // namespace
}  // namespace runner
