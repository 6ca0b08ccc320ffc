#include "runtime/vulkan/workspace.h"

#include <algorithm>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/byte_size.h"
#include "core/base/error.h"
#include "runtime/vulkan/resident.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

/// No device asks more of a binding's offset, and it keeps rows on cache lines.
constexpr Index kBindingAlignment = 256;
/// Kernels write outputs up to this size straight over the bus. For larger ones a copy's wide bursts are faster.
constexpr Index kLargestDirectOutput = Index{64} << 10;
/// Below this, copying an output into a new tensor is quicker than another submission.
constexpr Index kSmallestLandingOutput = Index{256} << 10;
/// Some devices map only a small window of their memory, which the driver needs too. An input may take this part of it.
constexpr Index kInputsPerWindow = 32;

std::string describe(const Buffer& buffer) {
  if (buffer.role == Buffer::Role::Input) return "an input";
  if (buffer.role == Buffer::Role::Output) return "an output";
  return format("{} of '{}'", buffer.role == Buffer::Role::Weights ? "a weight tensor" : "the result", buffer.name);
}

}  // namespace

Workspace::Workspace(Device::State& device, const Program& program, std::span<const Wave> waves)
    : device_(device),
      program_(program),
      margin_(device.overrides.poison ? kBindingAlignment : 0),
      word_stride_(std::max<Index>(device.limits.binding_alignment, 16)),
      page_bytes_(device.limits.max_allocation_bytes / kBindingAlignment * kBindingAlignment),
      on_device_(program.buffers.size()),
      on_host_(program.buffers.size()) {
  const Index largest = std::min(device.info.capabilities.max_binding_bytes, page_bytes_ - 2 * margin_);
  for (const Buffer& buffer : program.buffers) {
    if (buffer.bytes <= largest) continue;
    fail(Fault::BadInput, "{} needs a buffer of {} bytes, and {} can bind at most {}; use a smaller input or batch",
         describe(buffer), buffer.bytes, device.info.name, largest);
  }
  arena_ = plan_arena(program, waves, {kBindingAlignment, margin_, page_bytes_});
  check_limits();
}

void Workspace::check_limits() const {
  Index needed = arena_.bytes + device_.weights.missing_bytes(program_.buffers);
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.resident) continue;
    if (buffer.role == Buffer::Role::Input || buffer.role == Buffer::Role::Output) needed += buffer.bytes;
  }
  const Index in_use = device_.allocator.allocated_bytes(), installed = device_.info.memory_bytes;
  const Index budget = std::min(device_.options.max_memory.value_or(installed), installed);
  if (in_use + needed <= budget) return;
  const std::string need = format("out of memory: this needs {} on the device{}", byte_size(needed),
                                  in_use > 0 ? format(" beside the {} in use", byte_size(in_use)) : "");
  if (budget == installed) fail(Fault::DeviceFailed, "{}, and it has {}", need, byte_size(budget));
  throw Error(Fault::DeviceFailed, need, {"max_memory", ", and {} allows " + byte_size(budget)});
}

Range Workspace::add(Memory memory, Index bytes, Index margin) {
  return buffers_.emplace_back(device_.allocator, memory, bytes + 2 * margin).range().part(margin, bytes);
}

void Workspace::allocate_arena() {
  std::vector<Range> pages;
  for (Index start = 0; start < arena_.bytes; start += page_bytes_) {
    pages.push_back(add(Memory::Device, std::min(page_bytes_, arena_.bytes - start)));
  }
  for (const Arena::Block& block : arena_.blocks) {
    on_device_[block.buffer] = pages[block.offset / page_bytes_].part(block.offset % page_bytes_ + margin_,
                                                                      program_.buffers[block.buffer].bytes);
  }
}

bool Workspace::lands(BufferId id) const {
  const Buffer& buffer = program_.buffers[id];
  // Where the host can only copy an output, and can do so from where it is written, a landing would be a detour.
  const DeviceLimits& limits = device_.limits;
  const bool detour = limits.integrated || (limits.unified_memory && limits.import_alignment == 0);
  return buffer.role == Buffer::Role::Output && !buffer.resident && buffer.bytes >= kSmallestLandingOutput && !detour;
}

void Workspace::allocate_exchange(BufferId id) {
  const Buffer& buffer = program_.buffers[id];
  if (buffer.resident) {
    on_device_[id] = buffer.resident->range().part(0, buffer.bytes);
    on_host_[id] = on_device_[id].part(0, 0);
    return;
  }
  if (lands(id)) {
    on_device_[id] = add(Memory::Outgoing, buffer.bytes, margin_);
    return;
  }
  Memory memory = device_.limits.integrated ? Memory::Host : Memory::Device;
  if (device_.limits.unified_memory) {
    memory = Memory::Unified;
  } else if (buffer.role == Buffer::Role::Input) {
    if (buffer.bytes <= device_.limits.mappable_bytes / kInputsPerWindow) memory = Memory::Mapped;
  } else if (buffer.bytes <= kLargestDirectOutput) {
    memory = Memory::Host;
  }
  on_device_[id] = add(memory, buffer.bytes, margin_);
  on_host_[id] = memory == Memory::Device ? add(Memory::Host, buffer.bytes) : on_device_[id];
}

void Workspace::allocate() {
  const std::scoped_lock lock(device_.loading);
  check_limits();  // Another thread may have loaded a program since.
  allocate_arena();
  const Index words = std::max<Index>(std::ssize(program_.dispatches), 1) * word_stride_;
  statuses_ = add(Memory::Host, words);
  std::memset(statuses_.mapped, 0, words);

  weights_ = device_.weights.acquire(program_.buffers, margin_);
  for (BufferId id = 0; id < std::ssize(program_.buffers); ++id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.role == Buffer::Role::Weights) on_device_[id] = weights_[id]->range().part(margin_, buffer.bytes);
    if (buffer.role == Buffer::Role::Input || buffer.role == Buffer::Role::Output) allocate_exchange(id);
  }
}

Range Workspace::status(int dispatch) const {
  return statuses_.part(dispatch * word_stride_, sizeof(std::uint32_t));
}

}  // namespace runner
