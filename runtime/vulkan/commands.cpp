#include "runtime/vulkan/commands.h"

#include "runtime/vulkan/driver.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

constexpr auto kCompute = vk::PipelineBindPoint::eCompute;
constexpr std::uint32_t kSetsPerPool = 128;
/// Sleeping on a fence adds up to 0.1 ms, which matters only to runs that are shorter than this.
constexpr double kPollMilliseconds = 3;
constexpr double kTimeoutSeconds = 60;
/// A large model takes minutes on a busy CPU, and lavapipe compiles its kernels during the first run.
constexpr double kSoftwareTimeoutSeconds = 3600;
/// How long work that has timed out gets to finish, before it is abandoned.
constexpr double kGraceSeconds = 1;

struct Scope {
  vk::PipelineStageFlags stages;
  vk::AccessFlags writes, reads;
};

Scope scope_of(Stage stage) {
  using Flag = vk::PipelineStageFlagBits;
  using Use = vk::AccessFlagBits;
  constexpr Scope kKernels{Flag::eComputeShader, Use::eShaderWrite, Use::eShaderRead};
  constexpr Scope kCopies{Flag::eTransfer, Use::eTransferWrite, Use::eTransferRead};
  switch (stage) {
    case Stage::Kernels: return kKernels;
    case Stage::Copies: return kCopies;
    case Stage::Device:
      return {kKernels.stages | kCopies.stages, kKernels.writes | kCopies.writes, kKernels.reads | kCopies.reads};
    case Stage::Host: break;
  }
  return {Flag::eHost, Use::eHostWrite, Use::eHostRead};
}

vk::DeviceSize size_of(Index bytes) {
  return static_cast<vk::DeviceSize>(bytes);
}

}  // namespace

struct Commands::State {
  State(Device::State& owner, int timestamp_count, Queue wanted)
      : device(owner),
        driver(*owner.driver),
        queue(wanted == Queue::Transfer && driver.transfer ? *driver.transfer : driver.compute),
        pool(driver.device.createCommandPool({.queueFamilyIndex = queue.family})),
        fence(driver.device.createFence({})) {
    begin_submission();
    if (timestamp_count == 0) return;
    if (driver.adapter.timestamp_bits == 0) fail(Fault::NoDevice, "{} can't time its work", owner.info.name);
    const auto count = static_cast<std::uint32_t>(timestamp_count);
    queries = driver.device.createQueryPool({.queryType = vk::QueryType::eTimestamp, .queryCount = count});
    current().resetQueryPool(*queries, 0, count);
  }

  const vk::raii::CommandBuffer& current() const { return submissions.back(); }

  void begin_submission() {
    submissions.push_back(
        std::move(driver.device.allocateCommandBuffers({.commandPool = *pool, .commandBufferCount = 1})[0]));
    current().begin({});
    bound = false;
  }

  vk::DescriptorSet allocate_set() {
    if (set_count++ % kSetsPerPool == 0) {
      const vk::DescriptorPoolSize size{vk::DescriptorType::eStorageBuffer, kSetsPerPool * kBindingSlots};
      set_pools.push_back(
          driver.device.createDescriptorPool({.maxSets = kSetsPerPool, .poolSizeCount = 1, .pPoolSizes = &size}));
    }
    const vk::DescriptorSetAllocateInfo request{
        .descriptorPool = *set_pools.back(), .descriptorSetCount = 1, .pSetLayouts = &*driver.set_layout};
    return driver.device.allocateDescriptorSets(request)[0].release();  // Its pool frees it.
  }

  void record_bindings() {
    const vk::DescriptorSet set = allocate_set();
    std::vector<vk::WriteDescriptorSet> writes(slots.size());
    for (std::uint32_t slot = 0; slot < writes.size(); ++slot) {
      writes[slot] = {.dstSet = set,
                      .dstBinding = slot,
                      .descriptorCount = 1,
                      .descriptorType = vk::DescriptorType::eStorageBuffer,
                      .pBufferInfo = &slots[slot]};
    }
    driver.device.updateDescriptorSets(writes, {});
    current().bindPipeline(kCompute, pipeline);
    current().bindDescriptorSets(kCompute, *driver.pipeline_layout, 0, set, {});
    bound = true;
  }

  bool signals_within(const vk::raii::Fence& awaited, double seconds) const {
    const auto nanoseconds = static_cast<std::uint64_t>(std::min(seconds * 1e9, 1e18));
    return driver.device.waitForFences(*awaited, vk::True, nanoseconds) == vk::Result::eSuccess;
  }

  double timeout_seconds() const {
    const bool software = device.info.kind == DeviceInfo::Kind::Software;
    return device.options.timeout_seconds.value_or(software ? kSoftwareTimeoutSeconds : kTimeoutSeconds);
  }

  bool finishes_in_time(Pace pace) const {
    const double seconds = timeout_seconds();
    // A simulated hang waits on a fence that nothing signals, and needn't take the whole time over it.
    if (has_reached(device.overrides.hang_at))
      return signals_within(driver.device.createFence({}), std::min(seconds, 1.0));
    // A software device needs the core more than we do.
    if (pace == Pace::Alone && device.info.kind != DeviceInfo::Kind::Software) {
      for (const Stopwatch polling; polling.milliseconds() < kPollMilliseconds;) {
        if (fence.getStatus() == vk::Result::eSuccess) return true;
      }
    }
    return signals_within(fence, seconds);
  }

  bool has_reached(Index simulated_fault) const { return simulated_fault > 0 && run_number >= simulated_fault; }

  /// After a failure on the queue, no later result can be trusted.
  template <typename Action>
  void on_queue(Action&& action) {
    try {
      translating_errors(action);
    } catch (const Error&) {
      driver.failed = true;
      throw;
    }
  }

  Device::State& device;
  Driver& driver;
  SharedQueue& queue;
  vk::raii::CommandPool pool;
  vk::raii::Fence fence;
  vk::raii::QueryPool queries = nullptr;
  std::uint32_t timestamps = 0;
  std::vector<vk::raii::DescriptorPool> set_pools;
  std::uint32_t set_count = 0;
  std::vector<vk::raii::CommandBuffer> submissions;

  vk::Pipeline pipeline;
  std::vector<vk::DescriptorBufferInfo> slots;
  bool bound = false;

  bool in_flight = false;
  Index run_number = 0;
};

Commands::Commands(Device::State& device, int timestamp_count, Queue queue)
    : state_(translating_errors([&] { return std::make_unique<State>(device, timestamp_count, queue); })) {}

Commands::~Commands() {
  if (!settle()) std::ignore = state_.release();
}

void Commands::bind(const Pipeline& pipeline, std::span<const Range> buffers) {
  state_->pipeline = pipeline.handle;
  state_->slots.clear();
  for (const Range& range : buffers)
    state_->slots.push_back({range.buffer, size_of(range.offset), size_of(range.bytes)});
  state_->bound = false;
}

void Commands::launch(const PushConstants& constants, Index groups) {
  if (!state_->bound) translating_errors([&] { state_->record_bindings(); });
  state_->current().pushConstants<PushConstants>(*state_->driver.pipeline_layout, vk::ShaderStageFlagBits::eCompute, 0,
                                                 constants);
  state_->current().dispatch(static_cast<std::uint32_t>(groups), 1, 1);
}

void Commands::copy(const Range& from, const Range& to) {
  state_->current().copyBuffer(from.buffer, to.buffer,
                               vk::BufferCopy{size_of(from.offset), size_of(to.offset), size_of(from.bytes)});
}

void Commands::fill(const Range& range, std::uint32_t word) {
  state_->current().fillBuffer(range.buffer, size_of(range.offset), size_of(range.bytes), word);
}

void Commands::barrier(Stage before, Stage after) {
  const Scope source = scope_of(before), target = scope_of(after);
  const vk::MemoryBarrier memory{.srcAccessMask = source.writes, .dstAccessMask = target.reads | target.writes};
  state_->current().pipelineBarrier(source.stages, target.stages, {}, memory, {}, {});
}

void Commands::timestamp() {
  state_->current().writeTimestamp(vk::PipelineStageFlagBits::eBottomOfPipe, *state_->queries, state_->timestamps++);
}

void Commands::split() {
  translating_errors([&] {
    state_->current().end();
    state_->begin_submission();
  });
}

void Commands::finish() {
  translating_errors([&] { state_->current().end(); });
  state_->driver.instance->check_validation();
}

void Commands::restart() {
  translating_errors([&] {
    state_->pool.reset();
    state_->current().begin({});
  });
}

void Commands::submit(Purpose purpose) {
  State& self = *state_;
  if (self.driver.failed) fail(Fault::DeviceFailed, "the device was lost or timed out earlier");
  if (self.in_flight) fail(Fault::Internal, "a run was submitted before the last one was awaited");
  if (purpose == Purpose::Inference && self.driver.counts_runs) self.run_number = ++self.driver.runs;
  self.on_queue([&] {
    const std::scoped_lock lock(self.queue.mutex);
    for (const vk::raii::CommandBuffer& commands : self.submissions) {
      const bool last = &commands == &self.current();
      self.queue.handle.submit(vk::SubmitInfo{.commandBufferCount = 1, .pCommandBuffers = &*commands},
                               last ? *self.fence : vk::Fence());
    }
  });
  self.in_flight = true;
}

void Commands::wait(Pace pace) {
  State& self = *state_;
  if (!self.in_flight) fail(Fault::Internal, "a run was awaited that was never submitted");
  self.on_queue([&] {
    if (self.has_reached(self.device.overrides.lose_at)) throw vk::DeviceLostError("simulated");
    if (!self.finishes_in_time(pace)) {
      fail(Fault::DeviceFailed, {"timeout_seconds", " (see {})"}, "timed out: the device gave no result within {} s",
           self.timeout_seconds());
    }
    self.in_flight = false;
    self.driver.device.resetFences(*self.fence);
  });
  self.driver.instance->check_validation();
}

void Commands::run_once() {
  finish();
  submit(Purpose::Transfer);
  wait();
}

std::vector<double> Commands::intervals() const {
  const Adapter& adapter = state_->driver.adapter;
  const std::uint32_t count = state_->timestamps;
  const std::vector<std::uint64_t> ticks = translating_errors([&] {
    const auto [result, values] =
        state_->queries.getResults<std::uint64_t>(0, count, count * sizeof(std::uint64_t), sizeof(std::uint64_t),
                                                  vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait);
    return values;
  });
  const std::uint64_t valid_bits = ~std::uint64_t{0} >> (64 - adapter.timestamp_bits);
  std::vector<double> milliseconds;
  for (std::size_t i = 1; i < ticks.size(); ++i) {
    milliseconds.push_back(static_cast<double>((ticks[i] - ticks[i - 1]) & valid_bits) * adapter.nanoseconds_per_tick /
                           1e6);
  }
  return milliseconds;
}

bool Commands::settle() noexcept {
  State& self = *state_;
  if (!self.in_flight) return true;
  if (self.driver.stuck) return false;
  try {
    self.in_flight = !self.signals_within(self.fence, self.driver.failed ? kGraceSeconds : self.timeout_seconds());
  } catch (const vk::SystemError&) {
    self.in_flight = false;  // A lost device uses nothing any more.
  }
  if (self.in_flight) {
    self.driver.stuck = self.driver.failed = true;
    self.device.allocator.abandon();
  }
  return !self.in_flight;
}

}  // namespace runner
