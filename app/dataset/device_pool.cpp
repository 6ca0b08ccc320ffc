#include "app/dataset/device_pool.h"

#include <algorithm>

#include "app/setup.h"

namespace runner {
namespace {

/// "all" means every usable device, but software ones only where there is no GPU.
std::vector<std::string> selectors_of(const DeviceOptions& options) {
  if (options.selector != "all") return {options.selector};
  const std::vector<DeviceInfo> devices = list_devices(options.overrides);
  const auto is_software = [](const DeviceInfo& device) { return device.kind == DeviceInfo::Kind::Software; };
  DeviceOptions any = options;
  any.selector.clear();
  const bool software = is_software(choose_device(devices, any));
  std::vector<std::string> selectors;
  for (const DeviceInfo& device : devices) {
    if (device.unusable.empty() && is_software(device) == software) selectors.push_back(std::to_string(device.index));
  }
  return selectors;
}

}  // namespace

DevicePool::DevicePool(const Model& model, const Options& options) {
  const auto open = [&model, &options, device = device_options(options.device),
                     engine = engine_options(options.engine)] {
    std::vector<std::unique_ptr<Member>> members;
    for (const std::string& selector : selectors_of(device)) {
      DeviceOptions one = device;
      one.selector = selector;
      announce(members.emplace_back(std::make_unique<Member>(one, engine, model, options.tensors.wanted))->engine);
    }
    return members;
  };
  members_ = std::async(std::launch::async, open);
}

}  // namespace runner
