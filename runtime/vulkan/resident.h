#pragma once

#include "core/graph/graph.h"
#include "runtime/vulkan/device.h"

namespace runner {

class Commands;
class DeviceBuffer;
struct Range;

/// Device memory that outlives the programs which bind it. The device must outlive it.
class Resident {
 public:
  /// Its content starts undefined. Fails with `Fault::DeviceFailed`.
  Resident(Device& device, Index elements);
  ~Resident();

  Index elements() const { return elements_; }
  /// It has room for sentinels on both sides.
  Range range() const;

 private:
  Index elements_;
  std::unique_ptr<DeviceBuffer> buffer_;
};

/// Changes resident memory between runs. The changes come after every run that was submitted before them, and
/// before every later one, with no wait on the host. No two in one submission may overlap.
class ResidentUpdates {
 public:
  explicit ResidentUpdates(Device& device);
  ~ResidentUpdates();

  /// Copies `count` elements from the start of `from`, to `to` from its element `first` on.
  void copy(const ResidentPtr& from, const ResidentPtr& to, Index first, Index count);
  void fill(const ResidentPtr& to, std::uint32_t word);
  void upload(const Tensor& values, const ResidentPtr& to);
  void submit();

  /// Submits, and waits.
  Tensor download(const ResidentPtr& from, const TensorType& type);

 private:
  Commands& recording();
  void await();

  Device::State& device_;
  std::vector<std::shared_ptr<const void>> in_use_;
  std::unique_ptr<Commands> commands_;
  enum class Phase : std::uint8_t { Idle, Recording, Submitted } phase_ = Phase::Idle;
};

}  // namespace runner
