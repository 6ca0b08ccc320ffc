#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "runtime/plan/target.h"

namespace runner {

struct DeviceInfo {
  enum class Kind : std::uint8_t { Discrete, Integrated, Virtual, Software } kind = Kind::Software;
  int index = 0;
  std::string name, uuid, driver;
  Index memory_bytes = 0;
  Capabilities capabilities;
};

struct DeviceOptions {
  std::string selector;  ///< An index, part of a name, or a UUID. Empty picks the best.
  bool require_gpu = false;
  double timeout_seconds = 60;
  std::optional<Index> max_memory;
  std::filesystem::path cache_folder;  ///< Empty for no cache.
  /// For developers: masks capabilities, lowers limits and simulates faults, as "no-matrix,max-groups=16,validate".
  std::string overrides;
};

/// Fails with `Fault::NoDevice` if there is no loader or no driver.
std::vector<DeviceInfo> list_devices();

/// An open Vulkan device, with its pipelines and the weights that programs share.
class Device {
 public:
  explicit Device(const DeviceOptions& options);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  /// Its capabilities have the overrides applied.
  const DeviceInfo& info() const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace runner
