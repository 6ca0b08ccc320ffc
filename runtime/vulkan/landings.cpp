#include "runtime/vulkan/landings.h"

#include <bit>
#include <cstdlib>

#include "core/base/arithmetic.h"
#include "core/base/system.h"
#include "runtime/vulkan/driver.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

constexpr std::size_t kMostLandings = 16;
/// What may stay pinned, apart from the two latest: a caller's last result, and its next.
constexpr Index kMostSparePinnedBytes = Index{512} << 20;
constexpr Index kHugePageBytes = Index{2} << 20;
constexpr auto kHostAllocation = vk::ExternalMemoryHandleTypeFlagBits::eHostAllocationEXT;

struct DriversLanding : Landing {
  DriversLanding(Allocator& allocator, Index bytes) : buffer(allocator, Memory::Host, bytes) { range = buffer.range(); }

  DeviceBuffer buffer;
};

struct ImportedLanding : Landing {
  vk::raii::DeviceMemory imported = nullptr;
  vk::raii::Buffer buffer = nullptr;
};

/// Of the types in a set of bits, those whose contents the host sees with no further step.
std::uint32_t coherent_types(const Adapter& adapter, std::uint32_t types) {
  const vk::PhysicalDeviceMemoryProperties memory = adapter.physical.getMemoryProperties();
  for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    if (!(memory.memoryTypes[type].propertyFlags & vk::MemoryPropertyFlagBits::eHostCoherent)) types &= ~(1U << type);
  }
  return types;
}

/// Null if the driver declines, as it may when too much is pinned.
std::shared_ptr<const Landing> import_new_memory(const Driver& driver, Index least_bytes) try {
  const bool huge = least_bytes >= 4 * kHugePageBytes;
  const Index alignment = std::max(driver.adapter.limits.import_alignment, huge ? kHugePageBytes : 1);
  const Index bytes = round_up(least_bytes, alignment);
  const auto landing = std::make_shared<ImportedLanding>();
  auto* const first = static_cast<std::byte*>(std::aligned_alloc(alignment, bytes));
  if (first == nullptr) throw std::bad_alloc();
  landing->memory.reset(first, std::free);
  if (huge) prefer_huge_pages({first, static_cast<std::size_t>(bytes)});

  const auto size = static_cast<vk::DeviceSize>(bytes);
  const vk::ExternalMemoryBufferCreateInfo external{.handleTypes = kHostAllocation};
  landing->buffer =
      driver.device.createBuffer({.pNext = &external, .size = size, .usage = vk::BufferUsageFlagBits::eTransferDst});
  const vk::MemoryRequirements needs = landing->buffer.getMemoryRequirements();
  const std::uint32_t offered = driver.device.getMemoryHostPointerPropertiesEXT(kHostAllocation, first).memoryTypeBits;
  const std::uint32_t types = coherent_types(driver.adapter, needs.memoryTypeBits & offered);
  if (types == 0 || needs.size > size) return nullptr;
  const vk::ImportMemoryHostPointerInfoEXT source{.handleType = kHostAllocation, .pHostPointer = first};
  landing->imported =
      driver.device.allocateMemory({.pNext = &source,
                                    .allocationSize = size,
                                    .memoryTypeIndex = static_cast<std::uint32_t>(std::countr_zero(types))});
  landing->buffer.bindMemory(*landing->imported, 0);
  landing->range = {*landing->buffer, 0, bytes, first};
  return landing;
} catch (const vk::SystemError&) {
  return nullptr;
}

}  // namespace

std::shared_ptr<const Landing> LandingStore::create(Index bytes) const {
  // In steps, so that outputs of like size can share them.
  const Index stepped = round_up(bytes, static_cast<Index>(std::bit_ceil<std::uint64_t>(bytes + 8) / 8));
  bytes = std::max(bytes, std::min(stepped, device_.limits.max_allocation_bytes));
  if (device_.limits.import_alignment > 0) {
    if (auto imported = import_new_memory(*device_.driver, bytes)) return imported;
  }
  return std::make_shared<DriversLanding>(device_.allocator, bytes);
}

std::shared_ptr<const Landing> LandingStore::acquire(Index bytes) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(landings_, [&](const std::shared_ptr<const Landing>& landing) {
    const bool vacant = landing.use_count() == 1 && landing->memory.use_count() <= 1;
    return vacant && landing->range.bytes >= bytes && landing->range.bytes <= 2 * bytes;
  });
  if (found != landings_.end()) {
    std::atomic_thread_fence(std::memory_order_acquire);  // Its last holder has finished reading.
    landings_.splice(landings_.begin(), landings_, found);
    return landings_.front();
  }
  landings_.push_front(create(bytes));
  std::size_t kept = 0;
  Index spare_bytes = 0;
  for (const auto& landing : landings_) {
    if (kept >= 2) spare_bytes += landing->range.bytes;
    if (kept < kMostLandings && spare_bytes <= kMostSparePinnedBytes) ++kept;
  }
  landings_.resize(kept);
  return landings_.front();
}

}  // namespace runner
