#include "runtime/vulkan/weights.h"

#include <algorithm>
#include <set>

#include "core/base/parallel.h"
#include "core/base/streaming.h"
#include "runtime/vulkan/commands.h"
#include "runtime/vulkan/poison.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

constexpr Index kStagingBytes = Index{32} << 20;

struct Upload {
  const Buffer* source;
  Range target;  ///< With its margins.

  void fill(std::span<std::byte> bytes) const {
    const std::size_t margin = (bytes.size() - source->bytes) / 2;
    write_sentinels(bytes.first(margin));
    write_sentinels(bytes.last(margin));
    source->fill(bytes.subspan(margin, source->bytes));
  }
};

void fill_in_place(std::span<const Upload> uploads) {
  parallel_for(uploads.size(), [&](std::size_t index) { uploads[index].fill(uploads[index].target.span()); });
}

/// Packing scatters its writes, and may read them. Uncached memory wants one sweep, so each core packs at home first.
void fill_and_stream(std::span<const Upload> uploads) {
  std::atomic<std::size_t> next = 0;
  parallel_for(std::min<std::size_t>(uploads.size(), usable_cores()), [&](std::size_t) {
    std::unique_ptr<std::byte[]> scratch;
    for (std::size_t index = next++; index < uploads.size(); index = next++) {
      const std::span<std::byte> target = uploads[index].target.span();
      // The largest come first, so this fits the later ones too.
      if (!scratch) scratch = std::make_unique_for_overwrite<std::byte[]>(target.size());
      uploads[index].fill({scratch.get(), target.size()});
      stream_bytes({scratch.get(), target.size()}, target.data());
    }
  });
}

void fill_through_staging(Device::State& device, std::span<const Upload> uploads) {
  Index total = 0;
  for (const Upload& upload : uploads) total += upload.target.bytes;
  const Index capacity = std::max(uploads.front().target.bytes, std::min(total, kStagingBytes));
  const DeviceBuffer staging(device.allocator, Memory::Host, capacity);
  while (!uploads.empty()) {
    Commands commands(device);
    std::vector<Upload> staged;
    for (Index used = 0; !uploads.empty() && used + uploads.front().target.bytes <= capacity;
         uploads = uploads.subspan(1)) {
      const auto& [source, target] = uploads.front();
      staged.push_back({source, staging.range().part(used, target.bytes)});
      commands.copy(staged.back().target, target);
      used += target.bytes;
    }
    commands.barrier(Stage::Copies, Stage::Device);
    fill_in_place(staged);
    commands.run_once();
  }
}

Memory memory_for_weights(const Device::State& device) {
  if (device.limits.unified_memory) return Memory::Unified;
  if (device.limits.mappable_bytes == device.info.memory_bytes) return Memory::Mapped;
  return device.limits.integrated ? Memory::Host : Memory::Device;
}

}  // namespace

Index WeightStore::missing_bytes(std::span<const Buffer> buffers) {
  const std::scoped_lock lock(mutex_);
  std::set<Key> counted;
  Index bytes = 0;
  for (const Buffer& buffer : buffers) {
    const Key key{buffer.content, buffer.bytes};
    if (buffer.role == Buffer::Role::Weights && held_[key].expired() && counted.insert(key).second)
      bytes += buffer.bytes;
  }
  return bytes;
}

std::vector<WeightStore::Shared> WeightStore::acquire(std::span<const Buffer> buffers, Index margin) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });

  const Memory memory = memory_for_weights(device_);
  std::vector<Shared> shared(buffers.size());
  std::vector<Upload> uploads;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const Buffer& buffer = buffers[index];
    if (buffer.role != Buffer::Role::Weights) continue;
    std::weak_ptr<const DeviceBuffer>& known = held_[{buffer.content, buffer.bytes}];
    shared[index] = known.lock();
    if (shared[index]) continue;
    known = shared[index] = std::make_shared<DeviceBuffer>(device_.allocator, memory, buffer.bytes + 2 * margin);
    uploads.push_back({&buffer, shared[index]->range()});
    uploaded_bytes_ += buffer.bytes;
  }
  if (uploads.empty()) return shared;

  // Largest first, so that the cores finish together.
  std::sort(uploads.begin(), uploads.end(), [](auto& a, auto& b) { return a.target.bytes > b.target.bytes; });
  if (memory == Memory::Unified) {
    fill_in_place(uploads);
  } else if (memory != Memory::Device) {
    fill_and_stream(uploads);
  } else {
    fill_through_staging(device_, uploads);
  }
  return shared;
}

}  // namespace runner
