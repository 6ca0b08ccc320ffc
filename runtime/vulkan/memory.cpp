#include "runtime/vulkan/memory.h"

#include "core/base/byte_size.h"
#include "core/base/error.h"

namespace runner {
namespace {

/// The allocator starts with an eighth of this. Pinning host memory takes time, so small models shouldn't pay for much.
constexpr VkDeviceSize kBlockBytes = VkDeviceSize{64} << 20;
/// A GPU's cache line, at least. Buffers that straddle lines make every tile load touch more of them.
constexpr VkDeviceSize kAlignment = 256;

VmaAllocationCreateInfo request_for(Memory memory) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  constexpr VmaAllocationCreateFlags kMap = VMA_ALLOCATION_CREATE_MAPPED_BIT;
  switch (memory) {
    case Memory::Mapped: return {.flags = kMap, .requiredFlags = kLocal | kVisible};
    case Memory::Unified: return {.flags = kMap, .requiredFlags = kLocal | kVisible | kCached};
    case Memory::Host: return {.flags = kMap, .requiredFlags = kVisible, .preferredFlags = kCached};
    case Memory::Device:
    case Memory::Outgoing: break;
  }
  return {.requiredFlags = kLocal};
}

}  // namespace

DeviceBuffer::DeviceBuffer(Allocator& allocator, Memory memory, Index bytes) : allocator_(allocator) {
  const bool shared = memory == Memory::Outgoing && allocator.queue_families_.size() > 1;
  const VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
      .sharingMode = shared ? VK_SHARING_MODE_CONCURRENT : VK_SHARING_MODE_EXCLUSIVE,
      .queueFamilyIndexCount = static_cast<std::uint32_t>(allocator.queue_families_.size()),
      .pQueueFamilyIndices = allocator.queue_families_.data()};
  const VmaAllocationCreateInfo request = request_for(memory);
  VmaAllocationInfo placed;
  const bool simulate_failure =
      allocator.simulate_failure_at_ > 0 && ++allocator.allocations_ >= allocator.simulate_failure_at_;
  if (simulate_failure || vmaCreateBufferWithAlignment(allocator.handle_, &buffer, &request, kAlignment, &range_.buffer,
                                                       &allocation_, &placed) != VK_SUCCESS) {
    fail(Fault::DeviceFailed, "out of {} memory: {} more was needed, with {} in use",
         memory == Memory::Host ? "host" : "device", byte_size(bytes), byte_size(allocator.allocated_bytes_));
  }
  range_.bytes = bytes;
  range_.mapped = static_cast<std::byte*>(placed.pMappedData);
  allocator.allocated_bytes_ += bytes;
}

DeviceBuffer::~DeviceBuffer() {
  if (allocator_.abandoned_) return;
  vmaDestroyBuffer(allocator_.handle_, range_.buffer, allocation_);
  allocator_.allocated_bytes_ -= range_.bytes;
}

Allocator::Allocator(const Handles& handles) : queue_families_(handles.queue_families) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = handles.find_instance_function,
                                     .vkGetDeviceProcAddr = handles.find_device_function};
  const VmaAllocatorCreateInfo settings{.physicalDevice = handles.physical,
                                        .device = handles.device,
                                        .preferredLargeHeapBlockSize = kBlockBytes,
                                        .pVulkanFunctions = &functions,
                                        .instance = handles.instance,
                                        .vulkanApiVersion = VK_API_VERSION_1_2};
  if (vmaCreateAllocator(&settings, &handle_) != VK_SUCCESS)
    fail(Fault::DeviceFailed, "the memory allocator can't start");
}

Allocator::~Allocator() {
  vmaDestroyAllocator(handle_);
}

}  // namespace runner
