#include "runtime/vulkan/executable.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "core/base/error.h"
#include "ops/lowering/launch.h"

namespace runner {
namespace {

using Role = Buffer::Role;

/// Builds programs of plain copies, so that these tests need no compiler.
class Copies {
 public:
  BufferId add(Role role, Index count) {
    const auto id = static_cast<BufferId>(program.buffers.size());
    program.buffers.push_back({.role = role, .bytes = 4 * count, .name = format("buffer{}", id)});
    if (role == Role::Input) program.inputs.push_back(id);
    if (role == Role::Input) program.input_types.push_back({DType::Float32, {count}});
    if (role == Role::Output) program.outputs.push_back(id);
    if (role == Role::Output) program.output_types.push_back({DType::Float32, {count}});
    return id;
  }

  /// Weights that count up from `first`.
  BufferId weights(Index count, float first) {
    const BufferId id = add(Role::Weights, count);
    program.buffers[id].content = Hasher().add(count, first).finish();
    program.buffers[id].fill = [=](std::span<std::byte> bytes) {
      std::iota(reinterpret_cast<float*>(bytes.data()), reinterpret_cast<float*>(bytes.data()) + count, first);
    };
    return id;
  }

  void copy(BufferId from, BufferId to, Index count, Index to_offset = 0) {
    Launch launch("elementwise", 32);
    launch.set_extents(Shape{1, 1, 1, 1, 1, count}).set("LANES", 1);
    launch.read("x", {from, Storage::Fp32, 0, {count}, {1}}, 1);
    Dispatch dispatch = launch.result({{{to, Storage::Fp32, to_offset, {count}, {1}}}, {}}, 1).over_items(count);
    dispatch.layer = format("copy{}", program.dispatches.size());
    program.dispatches.push_back(dispatch);
  }

  Program program;
};

/// The input, then as many weights, joined in place and passed through two more buffers.
Program concatenation(Index count) {
  Copies copies;
  const BufferId input = copies.add(Role::Input, count), weights = copies.weights(count, static_cast<float>(count));
  const BufferId joined = copies.add(Role::Scratch, 2 * count), moved = copies.add(Role::Scratch, 2 * count);
  copies.copy(input, joined, count);
  copies.copy(weights, joined, count, count);
  copies.copy(joined, moved, 2 * count);
  copies.copy(moved, copies.add(Role::Output, 2 * count), 2 * count);
  return copies.program;
}

DeviceOptions failing_on_leaks(std::string overrides) {
  return {.overrides = std::move(overrides),
          .on_late_objection = [](const std::string& text) { ADD_FAILURE() << text; }};
}

std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

std::vector<float> output_of(Executable& executable) {
  executable.submit();
  executable.wait();
  std::vector<float> values(executable.output(0).size() / 4);
  std::memcpy(values.data(), executable.output(0).data(), executable.output(0).size());
  return values;
}

std::vector<float> run_on_counting(Executable& executable) {
  std::memcpy(executable.input(0).data(), counting(executable.input(0).size() / 4).data(), executable.input(0).size());
  return output_of(executable);
}

void expect_fault(Fault fault, std::string_view words, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error, where this was expected: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), fault) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

TEST(Executable, GivesOneResultUnderEveryOverride) {
  for (const char* overrides :
       {"", "validate", "validate,poison", "validate,poison,no-host-visible", "validate,no-narrow,no-subgroups",
        "validate,work-budget=100000", "validate,max-groups=16", "max-groups=7,work-budget=1",
        "validate,poison,max-allocation=200000"}) {
    SCOPED_TRACE(overrides);
    Device device(failing_on_leaks(overrides));
    for (const Index count : {4, 20000}) {
      Executable executable(device, concatenation(count));
      EXPECT_EQ(run_on_counting(executable), counting(2 * count));
      EXPECT_EQ(executable.profile().size(), 4);
      EXPECT_EQ(executable.profile_in_sequence().size(), 4);
      executable.submit(Executable::Timing::On);
      EXPECT_GT(executable.wait().gpu_ms, 0);
      EXPECT_EQ(output_of(executable), counting(2 * count));

      Executable twin(device, concatenation(count));
      twin.copy_inputs_from(executable);
      EXPECT_EQ(output_of(twin), counting(2 * count));
    }
  }
}

TEST(Executable, SharesWeightsAndPipelinesUntilTheLastUserGoes) {
  Device device({});
  {
    auto first = std::make_unique<Executable>(device, concatenation(1000));
    Executable second(device, concatenation(1000));
    EXPECT_EQ(device.statistics().uploaded_weight_bytes, 4000);
    EXPECT_EQ(device.statistics().created_pipelines, 2);
    first.reset();
    EXPECT_EQ(run_on_counting(second), counting(2000));
  }
  EXPECT_EQ(device.statistics().allocated_bytes, 0);
}

TEST(Executable, RunsFromSeveralThreads) {
  Device device(failing_on_leaks("validate,no-host-visible"));
  std::vector<std::jthread> threads;
  for (const Index count : {100, 100, 200, 300}) {
    threads.emplace_back([&device, count] {
      Executable executable(device, concatenation(count));
      for (int run = 0; run < 10; ++run) EXPECT_EQ(run_on_counting(executable), counting(2 * count));
    });
  }
}

TEST(Executable, PoisonShowsUnwrittenMemoryAndOverruns) {
  Device device({.overrides = "poison"});
  const auto copy_into_eight = [](Index count) {
    Copies copies;
    const BufferId input = copies.add(Role::Input, 12), scratch = copies.add(Role::Scratch, 8);
    copies.copy(input, scratch, count);
    copies.copy(scratch, copies.add(Role::Output, 8), 8);
    return copies.program;
  };
  Executable too_few(device, copy_into_eight(7)), too_many(device, copy_into_eight(9));
  const std::vector<float> values = run_on_counting(too_few);
  EXPECT_EQ(values[6], 6);
  EXPECT_NE(values[7], values[7]);
  expect_fault(Fault::Internal, "outside the buffer of buffer1", [&] { run_on_counting(too_many); });
}

TEST(Executable, ValidationCatchesAnUndeclaredDependence) {
  Device device(failing_on_leaks("validate"));
  Copies copies;
  const BufferId input = copies.add(Role::Input, 8), scratch = copies.add(Role::Scratch, 8);
  copies.copy(input, scratch, 8);
  copies.program.dispatches[0].bindings[1].access = Access::Read;
  copies.copy(scratch, copies.add(Role::Output, 8), 8);
  expect_fault(Fault::Internal, "READ_AFTER_WRITE", [&] { const Executable executable(device, copies.program); });
}

TEST(Executable, NamesWhatAKernelLacks) {
  Device device(failing_on_leaks("validate"));
  Program program = concatenation(4);
  program.dispatches[2].parameters.push_back({"x_tpye", 0});
  expect_fault(Fault::Internal, "copy2: kernel elementwise: the kernel has no parameter x_tpye",
               [&] { const Executable executable(device, program); });
}

TEST(Executable, NamesAParameterThatNobodySet) {
  Device device({});
  Program program = concatenation(4);
  std::erase_if(program.dispatches[2].parameters, [](const Parameter& each) { return each.name == "LANES"; });
  expect_fault(Fault::Internal, "copy2: kernel elementwise: nobody set the kernel's parameter LANES",
               [&] { const Executable executable(device, program); });
}

TEST(Executable, RefusesOnlyBuffersPastTheBindingLimit) {
  Device device(failing_on_leaks("validate,poison,max-binding=1048576"));
  for (const Index count : {131068, 131072}) {
    Executable executable(device, concatenation(count));
    EXPECT_EQ(run_on_counting(executable), counting(2 * count));
  }
  expect_fault(Fault::BadInput, "'buffer2' needs a buffer of 1048608 bytes",
               [&] { const Executable executable(device, concatenation(131076)); });
}

TEST(Executable, StatesItsNeedWhenPastTheMemoryBudget) {
  Device device({.max_memory = 1 << 20});
  expect_fault(Fault::DeviceFailed, "needs 2.0 MiB on the device, and max_memory allows 1.0 MiB",
               [&] { const Executable executable(device, concatenation(65536)); });
  Executable smaller(device, concatenation(16384));
  EXPECT_EQ(run_on_counting(smaller), counting(32768));
}

TEST(Executable, TakesNoWorkAfterALossOrATimeout) {
  for (const auto& [fault, words] : {std::pair("lose-at=2", "was lost"), std::pair("hang-at=2", "timed out")}) {
    Device device(failing_on_leaks(format("validate,{}", fault)));
    Executable executable(device, concatenation(8)), other(device, concatenation(8));
    EXPECT_EQ(run_on_counting(executable), counting(16));
    expect_fault(Fault::DeviceFailed, words, [&] { output_of(executable); });
    expect_fault(Fault::DeviceFailed, "earlier", [&] { output_of(other); });
  }
}

TEST(Executable, LeaksNothingWhicheverAllocationFails) {
  // The arena, two kinds of words, the weights and their staging, and the input with its own.
  for (int failing = 1; failing <= 7; ++failing) {
    Device device(failing_on_leaks(format("validate,no-host-visible,fail-allocation-at={}", failing)));
    expect_fault(Fault::DeviceFailed, "out of", [&] { const Executable executable(device, concatenation(8)); });
    EXPECT_EQ(device.statistics().allocated_bytes, 0);
  }
}

}  // namespace
}  // namespace runner
