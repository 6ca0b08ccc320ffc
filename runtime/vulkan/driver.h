#pragma once

#include <atomic>
#include <mutex>

#include "core/base/stopwatch.h"
#include "runtime/vulkan/adapter.h"

namespace runner {

/// What the validation layer has said.
class ValidationLog {
 public:
  ValidationLog() = default;
  /// A message that nobody has heard of by now, such as one about a leaked object, ends the process.
  ~ValidationLog();

  void add(std::string_view message);
  /// Fails with `Fault::Internal` if there are new messages.
  void check();

 private:
  std::mutex mutex_;
  std::string messages_;
};

/// The loader and an instance.
class Instance {
 public:
  /// Fails with `Fault::NoDevice`.
  explicit Instance(const Overrides& overrides);

  std::vector<Adapter> adapters(const Overrides& overrides) const;
  const vk::raii::Instance& handle() const { return instance_; }
  void check_validation() { log_.check(); }

 private:
  ValidationLog log_;
  vk::raii::Context loader_;
  vk::raii::Instance instance_ = nullptr;
  vk::raii::DebugUtilsMessengerEXT messenger_ = nullptr;
};

/// The Vulkan objects that last as long as a `Device`.
struct Driver {
  Driver(const DeviceOptions& options, const Overrides& overrides, Stopwatch clock = {});

  Instance instance;
  Adapter adapter;
  double instance_ms;
  vk::raii::Device device;
  vk::raii::Queue queue;
  std::mutex queue_mutex;
  vk::raii::DescriptorSetLayout set_layout;
  vk::raii::PipelineLayout pipeline_layout;
  double device_ms;

  bool counts_runs = false;
  std::atomic<Index> runs = 0;
  std::atomic<bool> failed = false;  ///< It was lost or timed out, and takes no more work.
  std::atomic<bool> stuck = false;   ///< It is still busy, so nothing that it may use can be destroyed.
};

}  // namespace runner
