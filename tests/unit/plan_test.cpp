#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>

#include "core/base/error.h"
#include "ops/plan/arena.h"

namespace runner {
namespace {

using Role = Buffer::Role;

struct Sketch {
  BufferId buffer(Index bytes, Role role = Role::Scratch) {
    program.buffers.push_back({.role = role, .bytes = bytes});
    const auto id = static_cast<BufferId>(program.buffers.size() - 1);
    if (role == Role::Input) program.inputs.push_back(id);
    return id;
  }
  BufferId step(const std::vector<BufferId>& sources, BufferId target, Access access = Access::Write) {
    Dispatch& dispatch = program.dispatches.emplace_back();
    for (const BufferId source : sources) dispatch.bindings.push_back({"x", source});
    dispatch.bindings.push_back({"y", target, 0, access});
    return target;
  }
  Program program;
};

/// Chains, branches, long skips, concatenations, updates in place and expanded weights, of very different sizes.
Program random_program(unsigned seed, int steps) {
  std::mt19937 random(seed);
  const auto size = [&] { return static_cast<Index>((1 + random() % 8) << (8 + random() % 6)); };
  Sketch sketch;
  std::vector<BufferId> values{sketch.buffer(size(), Role::Input)};
  const auto recent = [&] {
    const std::size_t reach = random() % 16 == 0 ? 40 : 3;
    return values[values.size() - 1 - random() % std::min(reach, values.size())];
  };
  while (std::ssize(sketch.program.dispatches) < steps) {
    const BufferId result = sketch.step({recent()}, sketch.buffer(size()));
    const unsigned kind = random() % 8;
    if (kind == 0) sketch.step({recent(), recent()}, result);
    if (kind == 1) sketch.step({result}, sketch.buffer(size(), Role::Output));
    if (kind == 2) sketch.step({sketch.step({sketch.buffer(size(), Role::Weights)}, sketch.buffer(size()))}, result);
    if (kind == 3 && values.size() > 1) sketch.step({result}, values.back(), Access::Update);
    values.push_back(result);
  }
  return sketch.program;
}

std::vector<int> wave_of_each(const Program& program, const std::vector<Wave>& waves) {
  std::vector<int> wave_of(program.dispatches.size(), -1);
  for (int wave = 0; wave < std::ssize(waves); ++wave) {
    for (const int dispatch : waves[wave]) EXPECT_EQ(std::exchange(wave_of[dispatch], wave), -1);
  }
  EXPECT_EQ(std::ranges::count(wave_of, -1), 0);
  return wave_of;
}

bool must_wait(const Dispatch& later, const Dispatch& earlier, SharedBuffers shared) {
  for (const Binding& mine : later.bindings) {
    for (const Binding& theirs : earlier.bindings) {
      if (mine.buffer != theirs.buffer) continue;
      if (mine.access == Access::Read && theirs.access != Access::Read) return true;
      if (mine.access == Access::Update || (mine.access == Access::Write && shared == SharedBuffers::InTurn))
        return true;
    }
  }
  return false;
}

/// Works from the dispatches, and not from the lifetimes that the planner found.
void expect_no_sharing(const Program& program, const std::vector<Wave>& waves, const Arena& arena,
                       const ArenaRules& rules) {
  const std::vector<int> wave_of = wave_of_each(program, waves);
  std::vector<int> first(program.buffers.size(), std::numeric_limits<int>::max()), last(program.buffers.size(), -1);
  for (std::size_t i = 0; i < wave_of.size(); ++i) {
    for (const Binding& binding : program.dispatches[i].bindings) {
      first[binding.buffer] = std::min(first[binding.buffer], wave_of[i]);
      last[binding.buffer] = std::max(last[binding.buffer], wave_of[i]);
    }
  }
  ASSERT_EQ(std::ssize(arena.blocks), std::ranges::count(program.buffers, Role::Scratch, &Buffer::role));
  for (const Arena::Block& a : arena.blocks) {
    ASSERT_GE(a.bytes, program.buffers[a.buffer].bytes + 2 * rules.margin);
    ASSERT_EQ(a.offset % rules.alignment, 0);
    ASSERT_LE(a.offset + a.bytes, arena.bytes);
    ASSERT_EQ(a.offset / rules.page_bytes, (a.offset + a.bytes - 1) / rules.page_bytes);
    for (const Arena::Block& b : arena.blocks) {
      const bool live_together = first[a.buffer] <= last[b.buffer] && first[b.buffer] <= last[a.buffer];
      const bool overlap = a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
      if (&a != &b && live_together && overlap)
        FAIL() << "buffers " << a.buffer << " and " << b.buffer << " share memory";
    }
  }
}

TEST(Waves, BranchesAndPartsOfOneBufferRunTogether) {
  Sketch sketch;
  const BufferId stem = sketch.step({sketch.buffer(16, Role::Input)}, sketch.buffer(16)), joined = sketch.buffer(32);
  sketch.step({stem}, joined);
  sketch.step({stem}, joined);
  sketch.step({joined}, sketch.buffer(32, Role::Output));
  EXPECT_EQ(schedule_waves(sketch.program), (std::vector<Wave>{{0}, {1, 2}, {3}}));
  EXPECT_EQ(schedule_waves(sketch.program, SharedBuffers::InTurn), (std::vector<Wave>{{0}, {1}, {2}, {3}}));
}

TEST(Waves, WeightsAreExpandedJustBeforeTheirUse) {
  Sketch sketch;
  BufferId value = sketch.buffer(256, Role::Input);
  for (int layer = 0; layer < 50; ++layer) {
    const BufferId expanded = sketch.step({sketch.buffer(256, Role::Weights)}, sketch.buffer(1 << 20));
    value = sketch.step({value, expanded}, sketch.buffer(256));
  }
  const std::vector<Wave> waves = schedule_waves(sketch.program);
  EXPECT_EQ(waves.size(), 51);
  EXPECT_LT(plan_arena(sketch.program, waves).bytes, 3 << 20);
}

TEST(Waves, RandomProgramsKeepEveryDependenceInTheFewestWaves) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Program program = random_program(seed, 80);
    const SharedBuffers shared = seed % 2 == 0 ? SharedBuffers::Together : SharedBuffers::InTurn;
    const std::vector<Wave> waves = schedule_waves(program, shared);
    const std::vector<int> wave_of = wave_of_each(program, waves);
    std::vector<int> depth(wave_of.size(), 1);
    for (std::size_t later = 0; later < wave_of.size(); ++later) {
      for (std::size_t earlier = 0; earlier < later; ++earlier) {
        if (!must_wait(program.dispatches[later], program.dispatches[earlier], shared)) continue;
        ASSERT_LT(wave_of[earlier], wave_of[later]) << "seed " << seed;
        depth[later] = std::max(depth[later], depth[earlier] + 1);
      }
    }
    EXPECT_EQ(std::ssize(waves), std::ranges::max(depth)) << "seed " << seed;
  }
}

TEST(Arena, NoTwoLiveBuffersShareMemoryAndLittleIsWasted) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, 5 + static_cast<int>(seed));
    const std::vector<Wave> waves = schedule_waves(program);
    const Arena arena = plan_arena(program, waves);
    expect_no_sharing(program, waves, arena, {});
    EXPECT_GE(arena.bytes, arena.largest_live_bytes);
    EXPECT_LE(arena.bytes * 10, arena.largest_live_bytes * 13);

    const ArenaRules paged{.margin = 256, .page_bytes = 100 << 10};
    expect_no_sharing(program, waves, plan_arena(program, waves, paged), paged);
  }
}

TEST(Arena, StaysTightAtTwentyThousandDispatches) {
  const Program program = random_program(1, 20'000);
  const Arena arena = plan_arena(program, schedule_waves(program));
  EXPECT_LE(arena.bytes * 10, arena.largest_live_bytes * 13);

  Sketch fan;
  const BufferId input = fan.buffer(256, Role::Input);
  std::vector<BufferId> branches(20'000);
  for (BufferId& branch : branches) branch = fan.step({input}, fan.buffer(256));
  fan.step(branches, fan.buffer(256, Role::Output));
  EXPECT_EQ(plan_arena(fan.program, schedule_waves(fan.program)).bytes, 20'000 * 256);
}

TEST(Arena, CountsPastThirtyTwoBits) {
  constexpr Index kGiB = Index{1} << 30;
  Sketch sketch;
  BufferId value = sketch.buffer(16, Role::Input);
  for (const Index bytes : {3 * kGiB, 5 * kGiB, 3 * kGiB, 2 * kGiB}) value = sketch.step({value}, sketch.buffer(bytes));
  const std::vector<Wave> waves = schedule_waves(sketch.program);
  const Arena arena = plan_arena(sketch.program, waves);
  expect_no_sharing(sketch.program, waves, arena, {});
  EXPECT_EQ(arena.bytes, 8 * kGiB);
  EXPECT_THROW(plan_arena(sketch.program, waves, {.page_bytes = 4 * kGiB}), Error);
}

}  // namespace
}  // namespace runner
