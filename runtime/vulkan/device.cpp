#include "runtime/vulkan/device.h"

#include <unistd.h>

#include <future>
#include <map>

#include "runtime/vulkan/driver.h"
#include "runtime/vulkan/quad_probe.h"
#include "runtime/vulkan/state.h"

namespace runner {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

vk::raii::Context open_loader() {
  try {
    return {};
  } catch (const std::runtime_error&) {
    fail(Fault::NoDevice, {"runner doctor", "; {} says more"}, "the Vulkan loader, libvulkan.so.1, is not installed");
  }
}

VKAPI_ATTR vk::Bool32 VKAPI_CALL on_message(vk::DebugUtilsMessageSeverityFlagBitsEXT, vk::DebugUtilsMessageTypeFlagsEXT,
                                            const vk::DebugUtilsMessengerCallbackDataEXT* data, void* log) {
  static_cast<ValidationLog*>(log)->add(data->pMessage);
  return vk::False;
}

vk::DebugUtilsMessengerCreateInfoEXT messenger_for(ValidationLog& log) {
  using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
  using Type = vk::DebugUtilsMessageTypeFlagBitsEXT;
  return {.messageSeverity = Severity::eWarning | Severity::eError,
          .messageType = Type::eValidation | Type::ePerformance,
          .pfnUserCallback = on_message,
          .pUserData = &log};
}

vk::raii::Instance create_instance(const vk::raii::Context& loader, bool validate) {
  const vk::ApplicationInfo application{.pApplicationName = "runner", .apiVersion = VK_API_VERSION_1_2};
  vk::InstanceCreateInfo instance{.pApplicationInfo = &application};
  std::vector<const char*> extensions;
  const vk::Bool32 on = vk::True;
  std::vector<vk::LayerSettingEXT> settings;
  for (const char* name : {"validate_sync", "syncval_shader_accesses_heuristic"}) {
    settings.push_back({kValidationLayer, name, vk::LayerSettingTypeEXT::eBool32, 1, &on});
  }
  const vk::LayerSettingsCreateInfoEXT layer{.settingCount = count_of(settings), .pSettings = settings.data()};
  if (validate) {
    extensions.insert(extensions.end(), {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME});
    instance.pNext = &layer;
    instance.enabledLayerCount = 1;
    instance.ppEnabledLayerNames = &kValidationLayer;
  }
  // The loader hides drivers that are built on another API, such as MoltenVK, unless it is asked for them. Trying is
  // quicker than listing its extensions, which starts every driver.
  extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  instance.flags = vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR;
  instance.enabledExtensionCount = count_of(extensions);
  instance.ppEnabledExtensionNames = extensions.data();
  try {
    return loader.createInstance(instance);
  } catch (const vk::ExtensionNotPresentError&) {  // An older loader hides none.
    instance.flags = {};
    --instance.enabledExtensionCount;
    return loader.createInstance(instance);
  }
}

std::vector<DeviceInfo> infos_of(const std::vector<Adapter>& adapters) {
  std::vector<DeviceInfo> infos;
  infos.reserve(adapters.size());
  for (const Adapter& adapter : adapters) infos.push_back(adapter.info);
  return infos;
}

Adapter choose_adapter(std::vector<Adapter> adapters, const DeviceOptions& options) {
  const std::vector<DeviceInfo> infos = infos_of(adapters);
  return std::move(adapters[choose_device(infos, options).index]);
}

vk::raii::DescriptorSetLayout create_set_layout(const vk::raii::Device& device, int buffers) {
  std::vector<vk::DescriptorSetLayoutBinding> slots(buffers);
  for (std::uint32_t slot = 0; slot < slots.size(); ++slot) {
    slots[slot] = {slot, vk::DescriptorType::eStorageBuffer, 1, vk::ShaderStageFlagBits::eCompute};
  }
  return device.createDescriptorSetLayout({.bindingCount = count_of(slots), .pBindings = slots.data()});
}

vk::raii::PipelineLayout create_pipeline_layout(const vk::raii::Device& device, vk::DescriptorSetLayout set) {
  const vk::PushConstantRange constants{vk::ShaderStageFlagBits::eCompute, 0, sizeof(PushConstants)};
  return device.createPipelineLayout(
      {.setLayoutCount = 1, .pSetLayouts = &set, .pushConstantRangeCount = 1, .pPushConstantRanges = &constants});
}

Allocator::Handles handles_of(const Driver& driver) {
  const auto* functions = driver.instance->handle().getDispatcher();
  std::vector families{driver.compute.family};
  if (driver.transfer) families.push_back(driver.transfer->family);
  return {*driver.instance->handle(),       *driver.adapter.physical,       *driver.device,
          functions->vkGetInstanceProcAddr, functions->vkGetDeviceProcAddr, families};
}

}  // namespace

void throw_vulkan_error(const vk::SystemError& error) {
  switch (static_cast<vk::Result>(error.code().value())) {
    case vk::Result::eErrorDeviceLost: fail(Fault::DeviceFailed, "the device was lost");
    case vk::Result::eErrorOutOfDeviceMemory: fail(Fault::DeviceFailed, "the device is out of memory");
    case vk::Result::eErrorOutOfHostMemory: fail(Fault::DeviceFailed, "the driver is out of host memory");
    case vk::Result::eErrorLayerNotPresent: fail(Fault::NoDevice, "the Vulkan validation layer is not installed");
    case vk::Result::eErrorIncompatibleDriver:
      fail(Fault::NoDevice, {"runner doctor", "; {} says why"}, "no Vulkan driver was found, or none would load");
    case vk::Result::eErrorInitializationFailed:
      fail(Fault::NoDevice, {"runner doctor", "; {} says more"}, "the Vulkan driver could not start a device");
    default: fail(Fault::DeviceFailed, "the Vulkan driver failed: {}", error.what());
  }
}

ValidationLog::~ValidationLog() {
  if (!messages_.empty() && on_late_objection_) on_late_objection_("the validation layer objects:" + messages_);
}

void ValidationLog::add(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  messages_.append("\n").append(message);
}

void ValidationLog::check() {
  const std::scoped_lock lock(mutex_);
  if (!messages_.empty()) fail(Fault::Internal, "the validation layer objects:{}", std::exchange(messages_, {}));
}

Instance::Instance(bool validate, Listener on_late_objection)
    : log_(std::move(on_late_objection)), loader_(open_loader()) {
  instance_ = create_instance(loader_, validate);
  if (validate) messenger_ = instance_.createDebugUtilsMessengerEXT(messenger_for(log_));
}

std::shared_ptr<Instance> Instance::open(const Overrides& overrides, Listener on_late_objection) {
  if (overrides.validate) return std::make_shared<Instance>(true, std::move(on_late_objection));
  // A forked child has none of the driver's threads, so it needs its own.
  static auto& by_process = *new std::map<pid_t, std::shared_ptr<Instance>>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Instance>& instance = by_process[getpid()];
  if (!instance) instance = std::make_shared<Instance>(false, Listener{});
  return instance;
}

std::vector<Adapter> Instance::adapters(const Overrides& overrides) const {
  std::vector<Adapter> adapters;
  for (vk::raii::PhysicalDevice& physical : instance_.enumeratePhysicalDevices()) {
    adapters.emplace_back(std::move(physical), static_cast<int>(adapters.size()), overrides);
  }
  return adapters;
}

Driver::Driver(const DeviceOptions& options, const Overrides& overrides, Stopwatch clock)
    : instance(Instance::open(overrides, options.on_late_objection)),
      adapter(choose_adapter(instance->adapters(overrides), options)),
      instance_ms(clock.lap()),
      device(adapter.open()),
      compute(device, adapter.queue_family),
      set_layout(create_set_layout(device, adapter.offers.max_buffers)),
      pipeline_layout(create_pipeline_layout(device, *set_layout)),
      device_ms(clock.lap()) {
  if (adapter.transfer_family) transfer.emplace(device, *adapter.transfer_family);
}

std::vector<DeviceInfo> list_devices(std::string_view overrides) {
  const Overrides parsed = parse_overrides(overrides);
  return translating_errors([&] { return infos_of(Instance::open(parsed)->adapters(parsed)); });
}

Device::State::State(DeviceOptions device_options)
    : options(std::move(device_options)),
      overrides(parse_overrides(options.overrides)),
      driver(std::make_unique<Driver>(options, overrides)),
      info(driver->adapter.info),
      limits(driver->adapter.limits),
      cache(options.cache_folder, driver->adapter.identity),
      allocator(handles_of(*driver)),
      pipelines(*this),
      weights(*this),
      landings(*this) {}

Device::State::~State() = default;

Device::Device(const DeviceOptions& options)
    : state_(translating_errors([&] { return std::make_unique<State>(options); })) {
  if (!state_->overrides.no_quads && !state_->overrides.emulate_quads) probe_quads(*this, state_->info.capabilities);
  // The cost models were fitted on such a device, and every other kind of kernel is far slower there.
  if (state_->info.capabilities.half_quads == Quads::Native) state_->info.alternatives.clear();
  // Faults and statistics count from here, so that they mean the same on every device.
  state_->driver->counts_runs = true;
  state_->allocator.simulate_failure_at(state_->overrides.fail_allocation_at);
  state_->pipelines.reset_counts();
}

Device::~Device() {
  // Destroying a device that is still busy would wait for ever.
  if (state_->driver->stuck) std::ignore = state_.release();
}

const DeviceOptions& Device::options() const {
  return state_->options;
}

const DeviceInfo& Device::info() const {
  return state_->info;
}

const CacheFolder& Device::cache() const {
  return state_->cache;
}

Device::Statistics Device::statistics() const {
  return {.instance_ms = state_->driver->instance_ms,
          .device_ms = state_->driver->device_ms,
          .allocated_bytes = state_->allocator.allocated_bytes(),
          .uploaded_weight_bytes = state_->weights.uploaded_bytes(),
          .created_pipelines = state_->pipelines.created(),
          .cached_pipelines = state_->pipelines.found_on_disk()};
}

struct OpeningDevice::State {
  std::shared_future<std::unique_ptr<Device>> device;
};

OpeningDevice::OpeningDevice(DeviceOptions options) : state_(std::make_unique<State>()) {
  state_->device =
      std::async(std::launch::async, [options = std::move(options)] { return std::make_unique<Device>(options); });
}

OpeningDevice::~OpeningDevice() = default;

Device& OpeningDevice::get() {
  return *state_->device.get();
}

}  // namespace runner
