#include <algorithm>
#include <cmath>

#include "formats/common/recurrent.h"
#include "tests/unit/kernels/harness.h"

namespace runner::kernel_test {
namespace {

class Recurrences : public KernelTest {
 protected:
  enum class Kind : std::uint8_t { Plain, Lstm, Gru };

  void add(Kind kind, Index steps, Index rows, Index units, bool backwards = false) {
    const Index gates = kind == Kind::Lstm ? 4 : kind == Kind::Gru ? 3 : 1;
    const double size = 1 / std::sqrt(static_cast<double>(units));
    const auto matrix = [&](Index blocks) { return b.constant(random_floats({units, blocks * units}, -size, size)); };
    StepCounter counter(b, Index{1} << 26, 0);
    Direction layer{b, counter, input(random_floats({steps, rows, gates * units})), {}, backwards};
    for (int part = 0; part < (kind == Kind::Lstm ? 2 : 1); ++part)
      layer.initial.push_back(starts_from_zero ? b.constant(random_floats({rows, units}, 0, 0))
                                               : input(random_floats({rows, units})));
    const Pass pass = kind == Kind::Lstm  ? lstm_pass(layer, matrix(4), {0, 1, 2, 3})
                      : kind == Kind::Gru ? gru_pass(layer, {matrix(2), matrix(1), weights({units}), true})
                                          : rnn_pass(layer, matrix(1));
    const std::string name = format("{} gates, {} steps of {}x{}", gates, steps, rows, units);
    roundings = 3;
    expect(name, pass.outputs);
    expect(name + ", last state", pass.state.back());
  }

  Index recurrences() const { return std::ranges::count(compiled().dispatches, "recurrence", &Dispatch::kernel); }

  bool starts_from_zero = false;
};

INSTANTIATE_TEST_SUITE_P(Kernel, Recurrences, testing::Values(kFp32, kLeastDevice, kFp16),
                         testing::PrintToStringParamName());

TEST_P(Recurrences, EachLayerIsOneDispatch) {
  add(Kind::Plain, 5, 1, 7);
  add(Kind::Lstm, 9, 3, 12, true);
  add(Kind::Gru, 6, 2, 16);
  EXPECT_EQ(recurrences(), target.device.subgroup_size > 0 ? 3 : 0);
  check();
}

TEST_P(Recurrences, MayStartFromZeros) {
  starts_from_zero = true;
  add(Kind::Lstm, 9, 1, 12, true);
  add(Kind::Gru, 8, 3, 8);
  EXPECT_EQ(recurrences(), target.device.subgroup_size > 0 ? 2 : 0);
  check();
}

TEST_P(Recurrences, WorkgroupsShareAWideLayer) {
  if (target.device.software) GTEST_SKIP() << "a software device runs its workgroups in turn";
  add(Kind::Lstm, 20, 1, 256);
  add(Kind::Gru, 7, 5, 200, true);
  if (target.device.half_quads == Quads::Native) {
    EXPECT_EQ(recurrences(), 2);
  }
  check();
}

}  // namespace
}  // namespace runner::kernel_test
