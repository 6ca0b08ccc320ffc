#include "runtime/vulkan/pipelines.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "runtime/vulkan/driver.h"
#include "runtime/vulkan/prune.h"
#include "runtime/vulkan/state.h"
#include "shaders/kernels.h"

namespace runner {

struct PipelineStore::Kernel {
  KernelInterface interface;
  Digest code;
  std::span<const std::uint32_t> spirv;
};

struct PipelineStore::Owned : Pipeline {
  vk::raii::Pipeline owner = nullptr;
};

struct PipelineStore::Request {
  const Kernel* kernel = nullptr;
  std::map<std::uint32_t, std::uint32_t> constants;  ///< By id, with the last value of each.
  std::vector<vk::SpecializationMapEntry> entries;
  std::vector<std::uint32_t> values;
  std::uint32_t threads = 1;
  Digest key;
};

PipelineStore::PipelineStore(Device::State& device) : device_(device) {}
PipelineStore::~PipelineStore() = default;

const PipelineStore::Kernel& PipelineStore::kernel_named(const std::string& name) {
  std::unique_ptr<Kernel>& kernel = kernels_[name];
  if (kernel) return *kernel;
  const std::span<const KernelCode> codes = embedded_kernels();
  const auto code = std::find_if(codes.begin(), codes.end(), [&](const KernelCode& candidate) {
    return candidate.name == name && candidate.narrow == device_.info.capabilities.narrow_storage;
  });
  if (code == codes.end()) fail(Fault::Internal, "there is no such kernel for this device");
  kernel = std::make_unique<Kernel>(Kernel{KernelInterface(*code), digest_of(std::as_bytes(code->spirv)), code->spirv});
  return *kernel;
}

PipelineStore::Request PipelineStore::request_for(const Dispatch& dispatch) {
  Request request{.kernel = &kernel_named(dispatch.kernel)};
  request.constants = request.kernel->interface.constants(dispatch.parameters);
  request.threads = request.constants.at(request.kernel->interface.constant_id("THREADS"));
  const Capabilities& capabilities = device_.info.capabilities;
  if (request.threads == 0 || std::cmp_greater(request.threads, capabilities.max_threads)) {
    fail(Fault::Internal, "the device can't run {} threads in a workgroup", request.threads);
  }
  Hasher key;
  key.add(request.kernel->code, capabilities.subgroup_size);
  for (const auto& [id, bits] : request.constants) {
    request.entries.push_back({id, count_of(request.values) * std::uint32_t{sizeof bits}, sizeof bits});
    request.values.push_back(bits);
    key.add(id, bits);
  }
  request.key = key.finish();
  return request;
}

// Each pipeline has a cache entry of its own. Threads then share no lock, and a model reads only what it needs.
void PipelineStore::create(const Request& request, Owned& pipeline) {
  const Driver& driver = *device_.driver;
  const std::optional<std::string> stored = device_.cache.read(request.key);
  vk::raii::PipelineCache cache = nullptr;
  if (device_.cache.enabled()) {
    cache = driver.device.createPipelineCache(
        {.initialDataSize = stored ? stored->size() : 0, .pInitialData = stored ? stored->data() : nullptr});
  }

  const std::vector<std::uint32_t> spirv = without_dead_code(request.kernel->spirv, request.constants);
  const vk::raii::ShaderModule module =
      driver.device.createShaderModule({.codeSize = std::span(spirv).size_bytes(), .pCode = spirv.data()});
  const vk::SpecializationInfo constants{count_of(request.entries), request.entries.data(),
                                         std::span(request.values).size_bytes(), request.values.data()};
  vk::PipelineShaderStageCreateInfo stage{.stage = vk::ShaderStageFlagBits::eCompute,
                                          .module = *module,
                                          .pName = "main",
                                          .pSpecializationInfo = &constants};
  const auto subgroup_size = static_cast<std::uint32_t>(device_.info.capabilities.subgroup_size);
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{.requiredSubgroupSize = subgroup_size};
  if (subgroup_size > 0) {
    stage.pNext = &pinned;
    if (request.threads % subgroup_size == 0)
      stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
  }
  pipeline.owner = driver.device.createComputePipeline(cache, {.stage = stage, .layout = *driver.pipeline_layout});
  pipeline.handle = *pipeline.owner;
  pipeline.interface = &request.kernel->interface;

  ++created_;
  if (stored) {
    ++found_on_disk_;
  } else if (device_.cache.enabled()) {
    const std::vector<std::uint8_t> data = cache.getData();
    device_.cache.write(request.key, {reinterpret_cast<const char*>(data.data()), data.size()});
  }
}

std::vector<PipelinePtr> PipelineStore::acquire(std::span<const Dispatch> dispatches) {
  struct Job {
    const Dispatch* dispatch;
    Request request;
    std::shared_ptr<Owned> pipeline;
  };
  const auto on_behalf_of = [](const Dispatch& dispatch, auto&& action) {
    return naming_errors(format("{}: kernel {}", dispatch.layer, dispatch.kernel),
                         [&] { return translating_errors(action); });
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(pipelines_, [](const auto& entry) { return entry.second.expired(); });

  std::vector<PipelinePtr> pipelines;
  std::vector<Job> jobs;
  for (const Dispatch& dispatch : dispatches) {
    Request request = on_behalf_of(dispatch, [&] { return request_for(dispatch); });
    std::weak_ptr<const Pipeline>& known = pipelines_[request.key];
    PipelinePtr pipeline = known.lock();
    if (!pipeline) {
      jobs.push_back({&dispatch, std::move(request), std::make_shared<Owned>()});
      known = pipeline = jobs.back().pipeline;
    }
    pipelines.push_back(std::move(pipeline));
  }
  parallel_for(jobs.size(), [&](std::size_t index) {
    const Job& job = jobs[index];
    on_behalf_of(*job.dispatch, [&] { create(job.request, *job.pipeline); });
  });
  device_.driver->instance.check_validation();

  constexpr std::size_t kKeptPipelines = 256;
  for (const Job& job : jobs) newest_.push_front(job.pipeline);
  newest_.resize(std::min(newest_.size(), kKeptPipelines));
  return pipelines;
}

}  // namespace runner
