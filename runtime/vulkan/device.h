#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "core/base/fault.h"
#include "ops/plan/target.h"

namespace runner {

class CacheFolder;

struct DeviceInfo {
  /// Best first.
  enum class Kind : std::uint8_t { Discrete, Integrated, Virtual, Software } kind = Kind::Software;
  int index = 0;
  std::string name, uuid, driver;
  Index memory_bytes = 0;
  Capabilities capabilities;
  std::vector<Alternative> alternatives;
  std::string vulkan_version;
  std::string unusable;  ///< Why we can't run on it. Empty if we can.
};

std::string_view to_string(DeviceInfo::Kind kind);

struct DeviceOptions {
  std::string selector;  ///< An index, part of a name, or a UUID. Empty picks the best.
  bool require_gpu = false;
  std::optional<double> timeout_seconds;  ///< For one run. By default a minute, or an hour on a software device.
  std::optional<Index> max_memory;
  std::filesystem::path cache_folder;  ///< Empty for no cache.
  /// For developers: masks capabilities, lowers limits and simulates faults, as "no-matrix,max-groups=16,validate".
  /// overrides.h lists them.
  std::string overrides;
  /// Hears what the validation layer says too late for any call to fail, such as that an object has leaked.
  Listener on_late_objection;
  /// Hears how compiling and tuning get on, from any thread.
  ProgressListener on_progress;
  /// With the override "statistics", hears what the driver's compiler made of each pipeline.
  Listener on_statistics;
};

/// Fails with `Fault::NoDevice` if there is no loader or no driver.
std::vector<DeviceInfo> list_devices(std::string_view overrides = {});

/// The device that the options select. Fails with `Fault::NoDevice`, or `Fault::Usage` if a name is ambiguous.
const DeviceInfo& choose_device(std::span<const DeviceInfo> devices, const DeviceOptions& options);

/// An open Vulkan device, with its pipelines and the weights that programs share. It must outlive its executables.
class Device {
 public:
  explicit Device(const DeviceOptions& options);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const DeviceOptions& options() const;
  /// Its capabilities have the overrides applied.
  const DeviceInfo& info() const;
  /// Files that only this device and driver will find again.
  const CacheFolder& cache() const;

  struct Statistics {
    double instance_ms = 0, device_ms = 0;
    Index allocated_bytes = 0;        ///< In buffers that exist now.
    Index uploaded_weight_bytes = 0;  ///< Since the device was opened.
    Index created_pipelines = 0;
    Index cached_pipelines = 0;  ///< Those of the created ones that were found on disk.
  };
  Statistics statistics() const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// Opens a device on another thread, so that the model can load meanwhile.
class OpeningDevice {
 public:
  explicit OpeningDevice(DeviceOptions options);
  ~OpeningDevice();

  /// Waits for the device, which lives as long as this does. Throws what opening it threw.
  Device& get();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runner
