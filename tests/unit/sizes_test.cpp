// New input sizes. kernels/generic_test.cpp has each kernel's generic build.
#include <gtest/gtest.h>

#include "core/base/format.h"
#include "core/base/stopwatch.h"
#include "core/builder/builder.h"
#include "core/graph/seeded.h"
#include "ops/lowering/gemm/ranking.h"
#include "runtime/engine/engine.h"

namespace runner {
namespace {

/// A linear layer and a softmax over the tokens, of which there are `length`.
class Tokens {
 public:
  explicit Tokens(Index length) : input_{seeded_tensor({DType::Float32, {length, 64}}, 0)} {
    GraphBuilder b;
    b.set_layer("tokens");
    const ValueId weights = b.constant(seeded_tensor({DType::Float32, {64, 8}}, 1));
    graph = b.finish(std::array{b.softmax(b.matmul(b.input(input_[0].type()), weights), 0)});
  }

  std::vector<std::uint32_t> bits_from(Engine& engine) const { return bits_of(engine.evaluate(graph, input_)); }
  std::vector<std::uint32_t> bits_from(CompiledGraph& compiled) const { return bits_of(compiled.run(input_)); }

  Graph graph;

 private:
  static std::vector<std::uint32_t> bits_of(const std::vector<Tensor>& outputs) {
    return {outputs[0].words().begin(), outputs[0].words().end()};
  }

  std::array<Tensor, 1> input_;
};

Index generic_dispatches(CompiledGraph& compiled) {
  return compiled.executable().statistics().generic_dispatches;
}

TEST(NewSizes, CompileNoPipelineAndTakeNoMoreMemory) {
  Device device({});
  Engine engine(device, {});
  EXPECT_EQ(generic_dispatches(*engine.compile(Tokens(20).graph)), 0);
  for (const Index length : {21, 200}) Tokens(length).bits_from(engine);
  const Index pipelines = device.statistics().created_pipelines;
  Index early_bytes = 0;
  // Lengths fall, so that later plans are no larger than the ones that they push out.
  for (Index length = 199; length > 21; --length) {
    Tokens(length).bits_from(engine);
    if (length == 120) early_bytes = device.statistics().allocated_bytes;
  }
  EXPECT_EQ(device.statistics().created_pipelines, pipelines);
  EXPECT_LE(device.statistics().allocated_bytes, early_bytes);
}

TEST(NewSizes, MoveToSpecialisedPipelinesWithTheSameBits) {
  Device device({.overrides = "validate,poison"});
  Engine engine(device, {});
  Tokens(20).bits_from(engine);
  const Tokens tokens(37);
  const std::unique_ptr<CompiledGraph> compiled = engine.compile(tokens.graph);
  ASSERT_EQ(generic_dispatches(*compiled), 2);
  const std::vector<std::uint32_t> first = tokens.bits_from(*compiled);
  for (const Stopwatch clock; generic_dispatches(*compiled) > 0;) {
    ASSERT_LT(clock.seconds(), 300);
    ASSERT_EQ(tokens.bits_from(*compiled), first);
  }
  Engine fresh(device, {});
  EXPECT_EQ(tokens.bits_from(fresh), first);
}

TEST(NewSizes, MayBeDroppedWhileTheyAreSpecialised) {
  Device device({});
  Engine engine(device, {});
  engine.compile(Tokens(20).graph);
  const Tokens tokens(37);
  const auto run_often = [&](const auto& goes_on) {
    const std::unique_ptr<CompiledGraph> compiled = engine.compile(tokens.graph);
    for (int runs = 0; goes_on(runs, *compiled); ++runs) tokens.bits_from(*compiled);
    return generic_dispatches(*compiled);
  };
  EXPECT_GT(run_often([](int runs, CompiledGraph&) { return runs < 32; }), 0);
  const Stopwatch clock;
  EXPECT_EQ(run_often([&](int, CompiledGraph& each) { return generic_dispatches(each) > 0 && clock.seconds() < 300; }),
            0);
}

TEST(NewSizes, GetTheTilingsThatAFullRankingGives) {
  const Capabilities gpu{.subgroup_size = 32, .compute_units = 132, .max_threads = 1024, .max_shared_bytes = 49152};
  TilingMemo memo;
  for (const ProductKernel kernel : {ProductKernel::Quads, ProductKernel::Matrix, ProductKernel::Halves}) {
    for (const auto& [columns, depth, taps] : {std::array<Index, 3>{384, 1536, 1}, {24, 864, 9}, {96, 16, 1}}) {
      TilingProblem problem{format("{}", static_cast<int>(kernel)), kernel, {16, 16, 16}};
      problem.size = {.columns = columns, .depth = depth, .taps = taps, .w_fragments = true, .fixed_weights = true};
      for (const Index rows : {4000, 5, 90000, 17, 333, 16, 1400, 33, 700000, 64, 12345}) {
        problem.size.rows = rows;
        EXPECT_EQ(name_of(memo.best(problem, gpu)), name_of(likeliest_tilings(problem, gpu).front())) << problem.name();
      }
    }
  }
}

}  // namespace
}  // namespace runner
