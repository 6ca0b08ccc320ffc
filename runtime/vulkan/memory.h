#pragma once

#include <atomic>

#include "core/graph/tensor.h"
#include "runtime/vulkan/vma.h"

namespace runner {

/// A stretch of a buffer.
struct Range {
  VkBuffer buffer = VK_NULL_HANDLE;
  Index offset = 0, bytes = 0;
  std::byte* mapped = nullptr;  ///< Its first byte, if the host can reach it.

  /// `start` is relative, and may reach back into a margin.
  Range part(Index start, Index size) const {
    return {buffer, offset + start, size, mapped ? mapped + start : nullptr};
  }
  std::span<std::byte> span() const { return {mapped, static_cast<std::size_t>(bytes)}; }
};

/// Memory that the host can reach is always coherent.
enum class Memory : std::uint8_t {
  Device,
  Outgoing,  ///< Device memory that the transfer queue reads too.
  Mapped,    ///< Device memory that the host writes. Reading it back is very slow.
  Unified,   ///< Device memory that the host reads and writes at full speed.
  Host,      ///< Cached host memory, which the device reaches over the bus.
};

class Allocator;

/// A buffer with its memory, which is part of a larger allocation unless it is large itself.
class DeviceBuffer {
 public:
  /// Fails with `Fault::DeviceFailed`.
  DeviceBuffer(Allocator& allocator, Memory memory, Index bytes);
  ~DeviceBuffer();
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;

  const Range& range() const { return range_; }

 private:
  Allocator& allocator_;
  VmaAllocation allocation_ = nullptr;
  Range range_;
};

class Allocator {
 public:
  struct Handles {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    PFN_vkGetInstanceProcAddr find_instance_function;
    PFN_vkGetDeviceProcAddr find_device_function;
    std::vector<std::uint32_t> queue_families;
  };
  explicit Allocator(const Handles& handles);
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  Index allocated_bytes() const { return allocated_bytes_; }

  /// Counting from now, and from 1.
  void simulate_failure_at(Index allocation) { simulate_failure_at_ = allocation; }
  /// From now on nothing is freed, as a device that is stuck may still be using it.
  void abandon() { abandoned_ = true; }

 private:
  friend DeviceBuffer;

  VmaAllocator handle_ = nullptr;
  std::vector<std::uint32_t> queue_families_;
  Index simulate_failure_at_ = 0;
  std::atomic<Index> allocations_ = 0, allocated_bytes_ = 0;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace runner
