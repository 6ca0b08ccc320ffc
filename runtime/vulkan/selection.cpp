#include <algorithm>
#include <cctype>

#include "core/base/error.h"
#include "runtime/vulkan/device.h"

namespace runner {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

/// UUIDs are equal with or without hyphens, and with the prefix that nvidia-smi prints.
std::string bare_uuid(const std::string& text) {
  std::string uuid = lower_case(text);
  if (uuid.starts_with("gpu-")) uuid.erase(0, 4);
  std::erase(uuid, '-');
  return uuid;
}

std::string listing(std::span<const DeviceInfo> devices) {
  std::string text;
  for (const DeviceInfo& device : devices)
    text += format("{}{}: {}", text.empty() ? "" : "; ", device.index, device.name);
  return text;
}

const DeviceInfo& best_device(std::span<const DeviceInfo> devices) {
  const auto rank = [](const DeviceInfo& device) {
    return std::tuple(!device.unusable.empty(), device.kind, -device.memory_bytes);
  };
  return *std::min_element(devices.begin(), devices.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
}

const DeviceInfo& selected_device(std::span<const DeviceInfo> devices, const std::string& selector) {
  if (selector == "all") fail(Fault::Usage, "this command takes one device, not all ({})", listing(devices));
  // Longer numbers are parts of names, as in "4090".
  const bool is_index = selector.size() <= 2 && selector.find_first_not_of("0123456789") == std::string::npos;
  const DeviceInfo* found = nullptr;
  for (const DeviceInfo& device : devices) {
    const bool matches = is_index ? device.index == std::stoi(selector)
                                  : bare_uuid(device.uuid) == bare_uuid(selector) ||
                                        lower_case(device.name).find(lower_case(selector)) != std::string::npos;
    if (!matches) continue;
    if (found) {
      fail(Fault::Usage, "'{}' names more than one device, so give an index or a UUID ({})", selector,
           listing(devices));
    }
    found = &device;
  }
  if (!found) fail(Fault::NoDevice, "no device matches '{}' ({})", selector, listing(devices));
  return *found;
}

}  // namespace

std::string_view to_string(DeviceInfo::Kind kind) {
  constexpr std::string_view kNames[] = {"discrete", "integrated", "virtual", "software"};
  return kNames[static_cast<int>(kind)];
}

const DeviceInfo& choose_device(std::span<const DeviceInfo> devices, const DeviceOptions& options) {
  if (devices.empty()) fail(Fault::NoDevice, {"runner doctor", "; {} says why"}, "Vulkan sees no device");
  const DeviceInfo& device =
      options.selector.empty() ? best_device(devices) : selected_device(devices, options.selector);
  if (!device.unusable.empty()) fail(Fault::NoDevice, "{} can't be used: {}", device.name, device.unusable);
  if (options.require_gpu && device.kind == DeviceInfo::Kind::Software) {
    fail(Fault::NoDevice, {"runner doctor", "; {} says more"}, "a GPU is required, and {} is a software device",
         device.name);
  }
  return device;
}

}  // namespace runner
