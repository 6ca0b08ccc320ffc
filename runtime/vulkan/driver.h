#pragma once

#include <atomic>
#include <mutex>

#include "core/base/stopwatch.h"
#include "runtime/vulkan/adapter.h"

namespace runner {

/// What the validation layer has said.
class ValidationLog {
 public:
  explicit ValidationLog(Listener on_late_objection) : on_late_objection_(std::move(on_late_objection)) {}
  /// Passes on the messages that nobody has heard of by now.
  ~ValidationLog();

  void add(std::string_view message);
  /// Fails with `Fault::Internal` if there are new messages.
  void check();

 private:
  Listener on_late_objection_;
  std::mutex mutex_;
  std::string messages_;
};

/// The loader and an instance.
class Instance {
 public:
  /// Fails with `Fault::NoDevice`.
  Instance(bool validate, Listener on_late_objection);
  /// The process's own, which is never destroyed, unless a new one is needed to validate. NVIDIA's driver stops loading
  /// once a few dozen instances have come and gone.
  static std::shared_ptr<Instance> open(const Overrides& overrides, Listener on_late_objection = {});

  std::vector<Adapter> adapters(const Overrides& overrides) const;
  const vk::raii::Instance& handle() const { return instance_; }
  void check_validation() { log_.check(); }

 private:
  ValidationLog log_;
  vk::raii::Context loader_;
  vk::raii::Instance instance_ = nullptr;
  vk::raii::DebugUtilsMessengerEXT messenger_ = nullptr;
};

/// A queue that several threads submit to.
struct SharedQueue {
  SharedQueue(const vk::raii::Device& device, std::uint32_t its_family)
      : family(its_family), handle(device.getQueue(family, 0)) {}

  std::uint32_t family;
  vk::raii::Queue handle;
  std::mutex mutex;
};

/// The Vulkan objects that last as long as a `Device`.
struct Driver {
  Driver(const DeviceOptions& options, const Overrides& overrides, Stopwatch clock = {});

  std::shared_ptr<Instance> instance;
  Adapter adapter;
  double instance_ms;
  vk::raii::Device device;
  SharedQueue compute;
  std::optional<SharedQueue> transfer;
  vk::raii::DescriptorSetLayout set_layout;
  vk::raii::PipelineLayout pipeline_layout;
  double device_ms;

  bool counts_runs = false;
  std::atomic<Index> runs = 0;
  std::atomic<bool> failed = false;  ///< It was lost or timed out, and takes no more work.
  std::atomic<bool> stuck = false;   ///< It is still busy, so nothing that it may use can be destroyed.
};

}  // namespace runner
