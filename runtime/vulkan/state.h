#pragma once

#include "runtime/vulkan/cache_folder.h"
#include "runtime/vulkan/device.h"
#include "runtime/vulkan/device_limits.h"
#include "runtime/vulkan/landings.h"
#include "runtime/vulkan/memory.h"
#include "runtime/vulkan/overrides.h"
#include "runtime/vulkan/pipelines.h"
#include "runtime/vulkan/weights.h"

namespace runner {

struct Driver;

/// The parts of an open device. Only `driver` needs Vulkan-Hpp to be understood.
struct Device::State {
  explicit State(DeviceOptions device_options);
  ~State();

  const DeviceOptions options;
  const Overrides overrides;
  const std::unique_ptr<Driver> driver;
  DeviceInfo& info;
  const DeviceLimits& limits;
  CacheFolder cache;
  Allocator allocator;
  PipelineStore pipelines;
  WeightStore weights;
  LandingStore landings;
  std::mutex loading;  ///< Held from checking that a program fits in memory until it is there.
};

}  // namespace runner
