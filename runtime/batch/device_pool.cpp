#include "runtime/batch/device_pool.h"

#include <algorithm>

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

DevicePool::DevicePool(const ModelPtr& model, const std::vector<std::string>& wanted, const DeviceOptions& device,
                       const EngineOptions& engine, const std::function<void(const Engine&)>& on_open) {
  const auto open = [=] {
    std::vector<std::unique_ptr<Member>> members;
    for (const std::string& selector : selectors_of(device)) {
      DeviceOptions one = device;
      one.selector = selector;
      members.push_back(std::make_unique<Member>(one, engine, model, wanted));
      if (on_open) on_open(members.back()->engine);
    }
    return members;
  };
  members_ = std::async(std::launch::async, open);
}

}  // namespace runner
