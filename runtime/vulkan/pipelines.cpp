#include "runtime/vulkan/pipelines.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "runtime/vulkan/activity.h"
#include "runtime/vulkan/driver.h"
#include "runtime/vulkan/prune.h"
#include "runtime/vulkan/state.h"
#include "shaders/kernels.h"

namespace runner {
namespace {

template <typename Action>
auto on_behalf_of(const Dispatch& dispatch, const Action& action) {
  return naming_errors(dispatch.layer + ": kernel " + dispatch.kernel, [&] { return translating_errors(action); });
}

/// As "compiled | KERNEL | VARIANT | LAYER | NAME=COUNT | ...". Each driver has its own names.
std::string statistics_of(const vk::raii::Device& device, vk::Pipeline pipeline, const Dispatch& dispatch) {
  std::string line = format("compiled | {} | {} | {}", dispatch.kernel, dispatch.variant, dispatch.layer);
  for (const auto& statistic : device.getPipelineExecutableStatisticsKHR({.pipeline = pipeline})) {
    if (statistic.format != vk::PipelineExecutableStatisticFormatKHR::eUint64) continue;
    line += format(" | {}={}", statistic.name.data(), statistic.value.u64);
  }
  return line;
}

}  // namespace

struct PipelineStore::Kernel {
  KernelInterface interface;
  Digest code;
  std::span<const std::uint32_t> spirv;
};

struct PipelineStore::Owned : Pipeline {
  vk::raii::Pipeline owner = nullptr;
};

struct PipelineStore::Request {
  const Dispatch* dispatch = nullptr;
  const Kernel* kernel = nullptr;
  bool generic = false;
  KernelSettings settings;
  Digest key;
  PipelinePtr pipeline;  ///< Once it is found or made.
};

PipelineStore::PipelineStore(Device::State& device) : device_(device) {}
PipelineStore::~PipelineStore() = default;

const PipelineStore::Kernel& PipelineStore::kernel_named(const std::string& name, bool generic) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Kernel>& kernel = kernels_[generic][name];
  if (kernel) return *kernel;
  const std::span<const KernelCode> codes = embedded_kernels();
  const auto code = std::ranges::find_if(codes, [&](const KernelCode& each) {
    return each.name == name && each.generic == generic && each.narrow == device_.info.capabilities.narrow_storage;
  });
  if (code == codes.end()) fail(Fault::Internal, "there is no such kernel for this device");
  kernel = std::make_unique<Kernel>(Kernel{KernelInterface(*code), digest_of(std::as_bytes(code->spirv)), code->spirv});
  return *kernel;
}

PipelineStore::Request PipelineStore::request_for(const Dispatch& dispatch, bool generic) {
  return on_behalf_of(dispatch, [&] {
    Request request{&dispatch, &kernel_named(dispatch.kernel, generic), generic};
    request.settings = request.kernel->interface.settings(dispatch);
    std::vector<std::uint64_t> words;
    words.reserve(request.settings.constants.size());
    for (const auto& bits : request.settings.constants) words.push_back(bits ? *bits + std::uint64_t{1} : 0);
    const Digest constants = digest_of(std::as_bytes(std::span(words)));
    request.key = Hasher()
                      .add(request.kernel->code, dispatch.subgroup_size, constants,
                           digest_of(std::as_bytes(std::span(request.settings.slots))))
                      .finish();
    request.pipeline = find(request.key);
    return request;
  });
}

PipelinePtr PipelineStore::find(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = pipelines_.find(key);
  return found == pipelines_.end() ? nullptr : found->second.lock();
}

// Each pipeline has a cache entry of its own. Threads then share no lock, and a model reads only what it needs.
PipelinePtr PipelineStore::create(const Request& request) {
  std::map<std::uint32_t, std::uint32_t> by_id;
  std::vector<vk::SpecializationMapEntry> entries;
  std::vector<std::uint32_t> values;
  for (std::uint32_t id = 0; id < request.settings.constants.size(); ++id) {
    const std::optional<std::uint32_t>& bits = request.settings.constants[id];
    if (!bits) continue;
    entries.push_back({id, count_of(values) * std::uint32_t{sizeof *bits}, sizeof *bits});
    values.push_back(by_id[id] = *bits);
  }
  const std::uint32_t threads = by_id.at(request.kernel->interface.constant_id("THREADS"));
  if (threads == 0 || std::cmp_greater(threads, device_.driver->adapter.offers.max_threads)) {
    fail(Fault::Internal, "the device can't run {} threads in a workgroup", threads);
  }

  const Driver& driver = *device_.driver;
  const std::optional<std::string> stored = device_.cache.read(request.key);
  vk::raii::PipelineCache cache = nullptr;
  if (device_.cache.enabled()) {
    cache = driver.device.createPipelineCache(
        {.initialDataSize = stored ? stored->size() : 0, .pInitialData = stored ? stored->data() : nullptr});
  }

  const std::vector<std::uint32_t> spirv =
      tailored_code(request.kernel->spirv, {by_id, request.settings.slots, device_.limits.nearest_widths});
  const vk::raii::ShaderModule module =
      driver.device.createShaderModule({.codeSize = std::span(spirv).size_bytes(), .pCode = spirv.data()});
  const vk::SpecializationInfo constants{count_of(entries), entries.data(), std::span(values).size_bytes(),
                                         values.data()};
  vk::PipelineShaderStageCreateInfo stage{.stage = vk::ShaderStageFlagBits::eCompute,
                                          .module = *module,
                                          .pName = "main",
                                          .pSpecializationInfo = &constants};
  const auto subgroup_size = static_cast<std::uint32_t>(request.dispatch->subgroup_size);
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{.requiredSubgroupSize = subgroup_size};
  if (subgroup_size > 0) {
    if (device_.limits.pins_subgroups) stage.pNext = &pinned;
    if (threads % subgroup_size == 0) stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
  }
  auto pipeline = std::make_shared<Owned>();
  vk::ComputePipelineCreateInfo settings{.stage = stage, .layout = *driver.pipeline_layout};
  // NVIDIA's driver otherwise checks the bounds of every access, even without `robustBufferAccess`.
  const vk::PipelineRobustnessCreateInfo unchecked{.storageBuffers = vk::PipelineRobustnessBufferBehavior::eDisabled};
  if (device_.limits.can_drop_checks) settings.pNext = &unchecked;
  if (device_.limits.has_statistics) settings.flags = vk::PipelineCreateFlagBits::eCaptureStatisticsKHR;
  pipeline->owner = driver.device.createComputePipeline(cache, settings);
  if (device_.limits.has_statistics && device_.options.on_statistics) {
    device_.options.on_statistics(statistics_of(driver.device, *pipeline->owner, *request.dispatch));
  }
  pipeline->handle = *pipeline->owner;
  pipeline->interface = &request.kernel->interface;

  ++created_;
  if (stored) {
    ++found_on_disk_;
  } else if (device_.cache.enabled()) {
    const std::vector<std::uint8_t> data = cache.getData();
    device_.cache.write(request.key, {reinterpret_cast<const char*>(data.data()), data.size()});
  }
  return pipeline;
}

void PipelineStore::keep(const Request& request, const PipelinePtr& pipeline) {
  // A model needs few generic ones, but needs each again for as long as it meets new sizes.
  const std::size_t kept = request.generic ? 1024 : 256;
  const std::scoped_lock lock(mutex_);
  std::deque<PipelinePtr>& newest = newest_[request.generic];
  newest.push_front(pipeline);
  if (newest.size() > kept) newest.pop_back();
  std::erase_if(pipelines_, [](const auto& entry) { return entry.second.expired(); });
  pipelines_[request.key] = pipeline;
}

std::vector<DispatchPipeline> PipelineStore::fulfil(std::vector<Request>& requests, std::size_t cores,
                                                    const std::stop_token& stop) {
  std::map<Digest, const Request*> first_to_ask;
  std::vector<Request*> missing;
  for (Request& request : requests) {
    if (!request.pipeline && first_to_ask.try_emplace(request.key, &request).second) missing.push_back(&request);
  }
  // Nobody waits for what can be stopped.
  Activity compiling(device_.options, "compiling kernels", stop.stop_possible() ? 0 : std::ssize(missing));
  std::atomic<std::size_t> next = 0;
  parallel_for(std::min(cores, missing.size()), [&](std::size_t) {
    for (std::size_t index = next++; index < missing.size() && !stop.stop_requested(); index = next++) {
      Request& request = *missing[index];
      request.pipeline = on_behalf_of(*request.dispatch, [&] { return create(request); });
      keep(request, request.pipeline);
      compiling.advance();
    }
  });
  if (stop.stop_requested()) return {};

  std::vector<DispatchPipeline> pipelines;
  pipelines.reserve(requests.size());
  for (Request& request : requests) {
    pipelines.push_back({request.pipeline ? request.pipeline : first_to_ask.at(request.key)->pipeline, request.generic,
                         std::move(request.settings.sizes)});
  }
  return pipelines;
}

std::vector<DispatchPipeline> PipelineStore::acquire(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(acquiring_);
  std::vector<Request> requests;
  requests.reserve(dispatches.size());
  for (const Dispatch& dispatch : dispatches) {
    Request& request = requests.emplace_back(request_for(dispatch, false));
    if (!request.pipeline && dispatch.generic) request = request_for(dispatch, true);
  }
  std::vector<DispatchPipeline> pipelines = fulfil(requests, usable_cores(), {});
  device_.driver->instance->check_validation();
  return pipelines;
}

std::vector<DispatchPipeline> PipelineStore::specialise(std::span<const Dispatch> dispatches,
                                                        const std::stop_token& stop) {
  std::vector<Request> requests;
  requests.reserve(dispatches.size());
  for (const Dispatch& dispatch : dispatches) requests.push_back(request_for(dispatch, false));
  return fulfil(requests, std::max(usable_cores() / 2, 1U), stop);
}

}  // namespace runner
