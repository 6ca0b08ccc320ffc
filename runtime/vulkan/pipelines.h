#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "ops/plan/program.h"
#include "runtime/vulkan/device.h"
#include "runtime/vulkan/kernel_interface.h"
#include "runtime/vulkan/vma.h"

namespace runner {

/// A kernel with its parameters set, compiled for the device.
struct Pipeline {
  VkPipeline handle = VK_NULL_HANDLE;
  const KernelInterface* interface = nullptr;
};
using PipelinePtr = std::shared_ptr<const Pipeline>;

/// Compiles pipelines, and shares each for as long as somebody holds it.
class PipelineStore {
 public:
  explicit PipelineStore(Device::State& device);
  ~PipelineStore();

  /// One for each dispatch. Those that are new are compiled on all cores.
  std::vector<PipelinePtr> acquire(std::span<const Dispatch> dispatches);

  Index created() const { return created_; }
  Index found_on_disk() const { return found_on_disk_; }
  void reset_counts() { created_ = found_on_disk_ = 0; }

 private:
  struct Kernel;
  struct Owned;
  struct Request;

  const Kernel& kernel_named(const std::string& name);
  Request request_for(const Dispatch& dispatch);
  void create(const Request& request, Owned& pipeline);

  Device::State& device_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Kernel>> kernels_;
  std::map<Digest, std::weak_ptr<const Pipeline>> pipelines_;
  std::deque<PipelinePtr> newest_;  ///< These outlive their programs, as a program that was evicted may be back soon.
  std::atomic<Index> created_ = 0, found_on_disk_ = 0;
};

}  // namespace runner
