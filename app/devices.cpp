#include "app/devices.h"

#include <algorithm>

#include "app/commands.h"
#include "app/log.h"
#include "app/setup.h"
#include "app/spelling.h"
#include "core/base/byte_size.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/files/json.h"

namespace runner {
namespace {

std::vector<std::string> fast_paths(const Capabilities& device) {
  std::vector<std::string> paths;
  const auto add_matrices = [&](std::string_view type, const FragmentSize& size) {
    if (size) paths.push_back(format("{} matrices {}x{}x{}", type, size.m, size.n, size.k));
  };
  if (device.narrow_storage) paths.emplace_back("fp16");
  if (device.bfloat) paths.emplace_back("bf16");
  add_matrices("fp16", device.half_matrix);
  add_matrices("bf16", device.bfloat_matrix);
  add_matrices("int8", device.int8_matrix);
  if (device.half_quads == Quads::Native) paths.emplace_back("register-fed matrices");
  if (device.integer_dot) paths.emplace_back("int8 dot products");
  if (device.subgroup_size > 0) paths.push_back(format("subgroups of {}", device.subgroup_size));
  return paths;
}

/// Some paths are known only once a kernel has tried them. A device that won't open is still listed.
void add_probed_paths(DeviceInfo& device, const DeviceFlags& flags) {
  if (!device.capabilities.half_matrix || device.kind == DeviceInfo::Kind::Software) return;
  DeviceOptions options = device_options(flags);
  options.selector = std::to_string(device.index);
  try {
    device = Device(options).info();
  } catch (const Error& error) {
    log_warning("{}: {}", device.name, explain(error));
  }
}

bool is_default(const DeviceInfo& device, std::span<const DeviceInfo> devices) {
  return device.unusable.empty() && &device == &choose_device(devices, {});
}

Json to_json(const DeviceInfo& device, bool used_by_default) {
  const Capabilities& offers = device.capabilities;
  Json json{{"version", 1},
            {"index", device.index},
            {"name", device.name},
            {"type", to_string(device.kind)},
            {"family", offers.family.name},
            {"compute_units", offers.compute_units},
            {"uuid", device.uuid},
            {"driver", device.driver},
            {"vulkan", device.vulkan_version},
            {"default", used_by_default},
            {"memory_bytes", device.memory_bytes},
            {"fast_paths", fast_paths(offers)},
            {"limits",
             {{"binding_bytes", offers.max_binding_bytes},
              {"shared_bytes", offers.max_shared_bytes},
              {"threads", offers.max_threads},
              {"groups", offers.max_groups}}}};
  if (!device.unusable.empty()) json["unusable"] = device.unusable;
  return json;
}

}  // namespace

std::string describe_devices(std::span<const DeviceInfo> devices) {
  std::string text;
  for (const DeviceInfo& device : devices) {
    const std::vector<std::string> paths = fast_paths(device.capabilities);
    std::vector<std::vector<std::string>> rows{
        {"type", std::string(to_string(device.kind))},
        {"uuid", device.uuid},
        {"driver", format("{}, Vulkan {}", device.driver, device.vulkan_version)},
        {"memory", format("{}, and at most {} in a tensor", byte_size(device.memory_bytes),
                          byte_size(device.capabilities.max_binding_bytes))},
        {"fast paths", paths.empty() ? "none" : join(paths)},
    };
    if (!device.unusable.empty()) rows = {rows.front(), {"unusable", device.unusable}};
    text += format("{}: {}{}\n{}", device.index, printable(device.name),
                   is_default(device, devices) ? " (default)" : "", table(rows, "   "));
  }
  return text;
}

int devices_command(const Options& options) {
  std::vector<DeviceInfo> devices = list_devices(options.device.overrides);
  for (DeviceInfo& device : devices) add_probed_paths(device, options.device);
  if (options.json) {
    for (const DeviceInfo& device : devices) print(json_line(to_json(device, is_default(device, devices))));
  } else {
    print(describe_devices(devices));
  }
  choose_device(devices, {});  // Fails if none is usable.
  return 0;
}

}  // namespace runner
