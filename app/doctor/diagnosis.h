#pragma once

#include "runtime/vulkan/device.h"

namespace runner {

/// Why Vulkan does or doesn't see a GPU.
struct Diagnosis {
  enum class Kind : std::uint8_t { NoLoader, NoManifest, DriverWontLoad, NoDevice, SoftwareOnly, Gpu } kind = Kind::Gpu;
  std::string summary, cure;

  struct Driver {
    std::string manifest, library;
    std::string problem;  ///< Empty if the library loads.
  };
  std::vector<Driver> drivers;
  std::vector<DeviceInfo> devices;
};

/// As "no-loader".
std::string_view to_string(Diagnosis::Kind kind);

Diagnosis diagnose(std::string_view overrides);

}  // namespace runner
