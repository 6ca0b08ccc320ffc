#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <stop_token>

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

/// How one dispatch runs.
struct DispatchPipeline {
  PipelinePtr pipeline;
  bool is_generic = false;
  std::vector<std::uint32_t> sizes;  ///< What a generic pipeline reads from memory.
};

/// Compiles pipelines, and shares each for as long as somebody holds it.
class PipelineStore {
 public:
  explicit PipelineStore(Device::State& device);
  ~PipelineStore();

  /// One for each dispatch. A dispatch that has a generic form takes that, unless its specialised pipeline happens to
  /// exist. Those that are new are compiled on all cores.
  std::vector<DispatchPipeline> acquire(std::span<const Dispatch> dispatches);
  /// The specialised ones, compiled on half of the cores while `acquire` stays open. None if it was stopped.
  std::vector<DispatchPipeline> specialise(std::span<const Dispatch> dispatches, const std::stop_token& stop);

  /// Set by whoever is to call `specialise`, so that only one does at a time.
  std::atomic_flag specialising;

  Index created() const { return created_; }
  Index found_on_disk() const { return found_on_disk_; }
  void reset_counts() { created_ = found_on_disk_ = 0; }

 private:
  struct Kernel;
  struct Owned;
  struct Request;

  const Kernel& kernel_named(const std::string& name, bool generic);
  Request request_for(const Dispatch& dispatch, bool generic);
  PipelinePtr find(const Digest& key);
  PipelinePtr create(const Request& request);
  void keep(const Request& request, const PipelinePtr& pipeline);
  std::vector<DispatchPipeline> fulfil(std::vector<Request>& requests, std::size_t cores, const std::stop_token& stop);

  Device::State& device_;
  std::mutex acquiring_;  ///< So that threads which load the same program compile it once.
  std::mutex mutex_;      ///< Guards the containers, and is never held while compiling.
  std::map<std::string, std::unique_ptr<Kernel>> kernels_[2];  ///< Specialised, and generic.
  std::map<Digest, std::weak_ptr<const Pipeline>> pipelines_;
  /// These outlive their programs, as a program that was evicted may be back soon. Specialised, and generic.
  std::deque<PipelinePtr> newest_[2];
  std::atomic<Index> created_ = 0, found_on_disk_ = 0;
};

}  // namespace runner
