#include <gtest/gtest.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "core/base/copy_crew.h"
#include "core/builder/builder.h"
#include "runtime/engine/engine.h"

namespace runner {
namespace {

/// Large enough to land, and to be copied by several threads.
constexpr Index kLandingElements = 300'000;

/// Gives the negated input, and then the first of those values.
std::unique_ptr<CompiledGraph> compile_negation(Device& device) {
  GraphBuilder builder;
  const ValueId negated = builder.apply(ScalarOp::Negate, {builder.input({DType::Float32, {kLandingElements}})});
  return Engine(device, {.precision = Precision::Fp32})
      .compile(builder.finish(std::array{negated, builder.slice(negated, 0, 0, 1)}));
}

std::vector<Tensor> negate(CompiledGraph& graph, float value, const Delivery& delivery = {}) {
  const Tensor input({DType::Float32, {kLandingElements}});
  std::ranges::fill(input.floats(), value);
  graph.write_input(0, input);
  graph.executable().submit(Executable::Timing::Off, delivery);
  return graph.collect();
}

TEST(Delivery, ResultsOutliveLaterRunsAndTheDevice) {
  for (const char* overrides : {"validate", "validate,no-host-visible,no-import"}) {
    SCOPED_TRACE(overrides);
    std::vector<Tensor> results;
    {
      Device device({.overrides = overrides, .on_late_objection = [](const std::string& text) { FAIL() << text; }});
      const auto graph = compile_negation(device);
      // More than are kept pinned.
      for (int run = 0; run < 18; ++run) {
        results.push_back(negate(*graph, static_cast<float>(run), {run % 2 == 0 ? Pace::Alone : Pace::Overlapped})[0]);
      }
    }
    for (std::size_t run = 0; run < results.size(); ++run) {
      EXPECT_EQ(std::ranges::count(results[run].floats(), -static_cast<float>(run)), kLandingElements) << run;
    }
  }
}

TEST(Delivery, AnOutputThatIsLeftBehindComesEmpty) {
  Device device({.overrides = "no-host-visible"});
  const auto graph = compile_negation(device);
  const std::vector<Tensor> outputs = negate(*graph, 3, {.left_behind = 1});
  EXPECT_EQ(outputs.at(0).size(), 0);
  EXPECT_EQ(outputs.at(1).floats()[0], -3);
  EXPECT_EQ(negate(*graph, 4)[0].floats().back(), -4);
}

TEST(CopyInParts, CoversEachWordOnceWhileOtherThreadsCopyToo) {
  std::vector<std::jthread> threads;
  for (const std::size_t words : {std::size_t{0}, std::size_t{5}, std::size_t{1} << 18, std::size_t{1'000'003}}) {
    threads.emplace_back([words] {
      for (int round = 0; round < 20; ++round) {
        std::vector<std::pair<std::size_t, std::size_t>> parts;
        std::mutex mutex;
        copy_in_parts(words, [&](std::size_t first, std::size_t count) {
          const std::scoped_lock lock(mutex);
          parts.emplace_back(first, first + count);
        });
        std::ranges::sort(parts);
        std::size_t covered = 0;
        for (const auto& [first, end] : parts) ASSERT_EQ(first, std::exchange(covered, end));
        ASSERT_EQ(covered, words);
      }
    });
  }
}

}  // namespace
}  // namespace runner
