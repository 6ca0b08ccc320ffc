#include "runtime/vulkan/adapter.h"

#include <algorithm>

#include "ops/plan/program.h"
#include "ops/profiles/ways.h"

namespace runner {
namespace {

using Physical = vk::raii::PhysicalDevice;
using Component = vk::ComponentTypeKHR;

/// The status word, the sizes, a result and its inputs.
constexpr int kLeastBuffers = 8;
/// A slow multiprocessor does this many operations in about half a second.
constexpr double kWorkPerComputeUnit = 1e10;

/// Asks a device about its optional parts. A part that it lacks reads as all zeros.
class Survey {
 public:
  explicit Survey(const Physical& physical)
      : physical_(physical), extensions_(physical.enumerateDeviceExtensionProperties()) {}

  bool has(std::string_view extension) const {
    return std::any_of(extensions_.begin(), extensions_.end(),
                       [&](const auto& offered) { return extension == offered.extensionName.data(); });
  }
  template <typename Features>
  Features features(const char* extension = nullptr) const {
    if (extension && !has(extension)) return {};
    return physical_.getFeatures2<vk::PhysicalDeviceFeatures2, Features>().template get<Features>();
  }
  template <typename Properties>
  Properties properties(const char* extension = nullptr) const {
    if (extension && !has(extension)) return {};
    return physical_.getProperties2<vk::PhysicalDeviceProperties2, Properties>().template get<Properties>();
  }

 private:
  const Physical& physical_;
  std::vector<vk::ExtensionProperties> extensions_;
};

DeviceInfo::Kind kind_of(vk::PhysicalDeviceType type) {
  switch (type) {
    case vk::PhysicalDeviceType::eDiscreteGpu: return DeviceInfo::Kind::Discrete;
    case vk::PhysicalDeviceType::eIntegratedGpu: return DeviceInfo::Kind::Integrated;
    case vk::PhysicalDeviceType::eCpu: return DeviceInfo::Kind::Software;
    default: return DeviceInfo::Kind::Virtual;
  }
}

std::string uuid_text(std::span<const std::uint8_t> bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    text += format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
  }
  return text;
}

Index lowered(Index limit, Index override) {
  return override > 0 ? std::min(limit, override) : limit;
}

bool has_subgroup_operations(const Survey& survey) {
  using Operation = vk::SubgroupFeatureFlagBits;
  constexpr auto kNeeded = Operation::eBasic | Operation::eVote | Operation::eArithmetic | Operation::eShuffle;
  return (survey.properties<vk::PhysicalDeviceVulkan11Properties>().subgroupSupportedOperations & kNeeded) == kNeeded;
}

/// The narrow kernels also hold the subgroup paths, so a device must accept those even if they never run.
bool has_narrow_storage(const Survey& survey, const Physical& physical) {
  const auto core12 = survey.features<vk::PhysicalDeviceVulkan12Features>();
  return survey.features<vk::PhysicalDeviceVulkan11Features>().storageBuffer16BitAccess &&
         core12.storageBuffer8BitAccess && core12.shaderFloat16 && core12.shaderInt8 &&
         physical.getFeatures().shaderInt16 && has_subgroup_operations(survey);
}

/// All zeros if the device can't promise full subgroups of a known size.
SubgroupRange find_subgroups(const Survey& survey, DeviceLimits& limits) {
  const char* extension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  const auto control = survey.features<vk::PhysicalDeviceSubgroupSizeControlFeatures>(extension);
  const auto sizes = survey.properties<vk::PhysicalDeviceSubgroupSizeControlProperties>(extension);
  limits.pins_subgroups =
      control.subgroupSizeControl && (sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  if (!has_subgroup_operations(survey) || !control.computeFullSubgroups ||
      (!limits.pins_subgroups && sizes.minSubgroupSize != sizes.maxSubgroupSize)) {
    return {};
  }
  return {static_cast<int>(sizes.minSubgroupSize), static_cast<int>(sizes.maxSubgroupSize),
          limits.pins_subgroups ? Index{sizes.maxComputeWorkgroupSubgroups} : kMaxElements};
}

const GpuFamily& find_family(const Survey& survey, const Physical& physical, const Overrides& overrides) {
  if (overrides.family != nullptr) return *overrides.family;
  const vk::PhysicalDeviceProperties properties = physical.getProperties();
  const auto sizes =
      survey.properties<vk::PhysicalDeviceSubgroupSizeControlProperties>(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  const auto dots = survey.properties<vk::PhysicalDeviceShaderIntegerDotProductProperties>(
      VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
  return family_of({properties.vendorID, properties.deviceID, properties.deviceType == vk::PhysicalDeviceType::eCpu,
                    static_cast<int>(sizes.minSubgroupSize),
                    dots.integerDotProduct4x8BitPackedMixedSignednessAccelerated != vk::False});
}

/// The widths of float for which a narrow kernel can ask for rounding to nearest.
std::vector<std::uint32_t> find_nearest_widths(const vk::PhysicalDeviceVulkan12Properties& core12) {
  if (!core12.shaderRoundingModeRTEFloat16) return {};
  if (core12.roundingModeIndependence != vk::ShaderFloatControlsIndependence::eNone) return {16};
  return core12.shaderRoundingModeRTEFloat32 ? std::vector<std::uint32_t>{16, 32} : std::vector<std::uint32_t>{};
}

/// The offered product of these types that is nearest to 16 x 16 x `depth`.
FragmentSize best_fragment(std::span<const vk::CooperativeMatrixPropertiesKHR> offers, Component operand, Component sum,
                           int depth) {
  const auto distance = [&](const FragmentSize& size) {
    return std::abs(size.m - 16) + std::abs(size.n - 16) + std::abs(size.k - depth);
  };
  FragmentSize best;
  for (const auto& offer : offers) {
    if (offer.AType != operand || offer.BType != operand || offer.CType != sum || offer.ResultType != sum ||
        offer.saturatingAccumulation || offer.scope != vk::ScopeKHR::eSubgroup) {
      continue;
    }
    const FragmentSize size{static_cast<int>(offer.MSize), static_cast<int>(offer.NSize),
                            static_cast<int>(offer.KSize)};
    if (!best || distance(size) < distance(best)) best = size;
  }
  return best;
}

/// Once the model is on, kernels may use the device's scope only if it covers that too.
bool has_memory_model(const vk::PhysicalDeviceVulkan12Features& offered) {
  return offered.vulkanMemoryModel && offered.vulkanMemoryModelDeviceScope;
}

void find_matrices(const Survey& survey, const Physical& physical, Capabilities& found) {
  const char* extension = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
  if (!survey.features<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>(extension).cooperativeMatrix ||
      !has_memory_model(survey.features<vk::PhysicalDeviceVulkan12Features>())) {
    return;
  }
  const auto offers = physical.getCooperativeMatrixPropertiesKHR();
  found.half_matrix = best_fragment(offers, Component::eFloat16, Component::eFloat32, 16);
  found.int8_matrix = best_fragment(offers, Component::eSint8, Component::eSint32, 32);
  if (found.bfloat && survey.features<vk::PhysicalDeviceShaderBfloat16FeaturesKHR>().shaderBFloat16CooperativeMatrix) {
    found.bfloat_matrix = best_fragment(offers, Component::eBfloat16, Component::eFloat32, 16);
  }
}

void find_compute_units(const Survey& survey, Capabilities& found) {
  const auto nvidia =
      survey.properties<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME);
  const auto amd =
      survey.properties<vk::PhysicalDeviceShaderCoreProperties2AMD>(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME);
  const std::uint32_t count = std::max(nvidia.shaderSMCount, amd.activeComputeUnitCount);
  if (count > 0) found.compute_units = static_cast<int>(count);
}

Use use_of(bool always, bool never) {
  return always ? Use::Always : never ? Use::Never : Use::WhereFaster;
}

/// All that any of the `Ways` may use.
Capabilities find_offers(const Survey& survey, const Physical& physical, const Overrides& overrides,
                         bool has_subgroups) {
  const vk::PhysicalDeviceProperties properties = physical.getProperties();
  const vk::PhysicalDeviceLimits& limits = properties.limits;
  Capabilities found;
  found.software = properties.deviceType == vk::PhysicalDeviceType::eCpu && !overrides.pretend_gpu;
  found.family = find_family(survey, physical, overrides);
  // Vulkan doesn't promise it, so it is relied on only with the compiler that it was tested with.
  found.family.matrices_converge &=
      survey.properties<vk::PhysicalDeviceVulkan12Properties>().driverID == vk::DriverId::eNvidiaProprietary;
  found.winograd = use_of(overrides.winograd, overrides.no_winograd);
  found.patches = use_of(overrides.patches, overrides.no_patches);
  const Index threads = std::min<Index>(
      {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], found.family.max_threads});
  found.max_threads = static_cast<int>(lowered(threads, overrides.max_threads));
  const Index buffers = std::min<Index>(
      {limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers, kBindingSlots});
  found.max_buffers = static_cast<int>(lowered(buffers, overrides.max_buffers));
  found.max_shared_bytes = lowered(limits.maxComputeSharedMemorySize, overrides.max_shared);
  found.max_binding_bytes = lowered(limits.maxStorageBufferRange, overrides.max_binding);
  found.max_groups = lowered(limits.maxComputeWorkGroupCount[0], overrides.max_groups);
  found.narrow_storage = !overrides.no_narrow && has_narrow_storage(survey, physical);
  found.integer_dot = !overrides.no_dot && survey
                                               .features<vk::PhysicalDeviceShaderIntegerDotProductFeatures>(
                                                   VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)
                                               .shaderIntegerDotProduct;
  found.bfloat = found.narrow_storage && !overrides.no_bfloat &&
                 survey.features<vk::PhysicalDeviceShaderBfloat16FeaturesKHR>(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME)
                     .shaderBFloat16Type;
  if (!overrides.no_matrix && found.narrow_storage && has_subgroups &&
      found.family.matrices != GpuFamily::Matrices::Emulated) {
    find_matrices(survey, physical, found);
  }
  const FragmentSize& fragment = found.half_matrix;
  if (!overrides.no_portable_quads && fragment.m == 16 && fragment.n == 16 && fragment.k == 16) {
    found.half_quads = Quads::Portable;
  }
  find_compute_units(survey, found);
  return found;
}

void find_memory(Adapter& adapter, const Overrides& overrides) {
  using Property = vk::MemoryPropertyFlagBits;
  constexpr auto kMappable = Property::eHostVisible | Property::eHostCoherent;
  const vk::PhysicalDeviceMemoryProperties memory = adapter.physical.getMemoryProperties();
  for (const vk::MemoryType& type : std::span(memory.memoryTypes.data(), memory.memoryTypeCount)) {
    if (!(type.propertyFlags & Property::eDeviceLocal)) continue;
    const auto heap_bytes = static_cast<Index>(memory.memoryHeaps[type.heapIndex].size);
    adapter.info.memory_bytes = std::max(adapter.info.memory_bytes, heap_bytes);
    if (overrides.no_host_visible || (type.propertyFlags & kMappable) != kMappable) continue;
    adapter.limits.mappable_bytes = std::max(adapter.limits.mappable_bytes, heap_bytes);
    if (type.propertyFlags & Property::eHostCached) adapter.limits.unified_memory = true;
  }
  adapter.limits.integrated = adapter.info.kind == DeviceInfo::Kind::Integrated || overrides.pretend_integrated;
}

/// Takes the first family that computes, which on every known driver is the most capable one.
bool find_queue(Adapter& adapter) {
  for (const vk::QueueFamilyProperties& family : adapter.physical.getQueueFamilyProperties()) {
    adapter.timestamp_bits = family.timestampValidBits;
    if (family.queueFlags & vk::QueueFlagBits::eCompute) return true;
    ++adapter.queue_family;
  }
  return false;
}

std::optional<std::uint32_t> find_transfer_family(const Physical& physical) {
  using Ability = vk::QueueFlagBits;
  constexpr auto kOthers = Ability::eGraphics | Ability::eCompute | Ability::eVideoDecodeKHR | Ability::eVideoEncodeKHR;
  const std::vector<vk::QueueFamilyProperties> families = physical.getQueueFamilyProperties();
  for (std::uint32_t family = 0; family < families.size(); ++family) {
    if ((families[family].queueFlags & (kOthers | Ability::eTransfer)) == Ability::eTransfer) return family;
  }
  return std::nullopt;
}

}  // namespace

Adapter::Adapter(Physical physical_device, int index, const Overrides& overrides)
    : physical(std::move(physical_device)) {
  const vk::PhysicalDeviceProperties properties = physical.getProperties();
  const std::uint32_t api_version = properties.apiVersion;
  info.index = index;
  info.kind = kind_of(properties.deviceType);
  info.name = properties.deviceName.data();
  info.vulkan_version = format("{}.{}.{}", VK_API_VERSION_MAJOR(api_version), VK_API_VERSION_MINOR(api_version),
                               VK_API_VERSION_PATCH(api_version));
  find_memory(*this, overrides);
  if (api_version < VK_API_VERSION_1_2) {
    info.unusable = format("its driver offers Vulkan {}, and 1.2 is needed", info.vulkan_version);
    return;
  }
  if (!find_queue(*this)) info.unusable = "it has no compute queue";

  const Survey survey(physical);
  const auto core11 = survey.properties<vk::PhysicalDeviceVulkan11Properties>();
  const auto core12 = survey.properties<vk::PhysicalDeviceVulkan12Properties>();
  info.uuid = uuid_text(core11.deviceUUID);
  info.driver = format("{} {}", core12.driverName.data(), core12.driverInfo.data());
  const SubgroupRange subgroups = overrides.no_subgroups ? SubgroupRange{} : find_subgroups(survey, limits);
  offers = find_offers(survey, physical, overrides, subgroups.least > 0);
  Ways ways = ways_to_use(offers, subgroups);
  info.capabilities = ways.usual;
  info.alternatives = std::move(ways.others);
  if (overrides.emulate_quads) info.capabilities.half_quads = info.capabilities.int8_quads = Quads::Emulated;
  if (offers.max_buffers < kLeastBuffers) {
    info.unusable = format("it can't bind {} storage buffers to a kernel", kLeastBuffers);
  }
  if (offers.narrow_storage) limits.nearest_widths = find_nearest_widths(core12);
  limits.can_drop_checks =
      survey.features<vk::PhysicalDevicePipelineRobustnessFeatures>(VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME)
          .pipelineRobustness;
  limits.has_statistics = overrides.statistics && survey.has(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  identity = Hasher()
                 .add(properties.vendorID, properties.deviceID, properties.driverVersion, info.driver)
                 .add(uuid_text(properties.pipelineCacheUUID), limits.can_drop_checks)
                 .finish();
  nanoseconds_per_tick = properties.limits.timestampPeriod;

  transfer_family = find_transfer_family(physical);
  const auto host_memory =
      survey.properties<vk::PhysicalDeviceExternalMemoryHostPropertiesEXT>(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
  if (!overrides.no_import) limits.import_alignment = static_cast<Index>(host_memory.minImportedHostPointerAlignment);
  limits.binding_alignment = static_cast<Index>(properties.limits.minStorageBufferOffsetAlignment);
  // Before Vulkan 1.3 a driver can't state its largest buffer, and some stop short of 4 GiB.
  const auto largest = std::min<vk::DeviceSize>(core11.maxMemoryAllocationSize, vk::DeviceSize{4094} << 20);
  limits.max_allocation_bytes = lowered(static_cast<Index>(largest), overrides.max_allocation);
  limits.work_budget = overrides.work_budget > 0 ? static_cast<double>(overrides.work_budget)
                                                 : kWorkPerComputeUnit * info.capabilities.compute_units;
}

vk::raii::Device Adapter::open() const {
  const Capabilities& used = offers;
  const bool narrow = used.narrow_storage, matrices = used.half_matrix || used.int8_matrix || used.bfloat_matrix;
  const auto offered = Survey(physical).features<vk::PhysicalDeviceVulkan12Features>();

  vk::PhysicalDeviceFeatures2 features{.features = {.shaderInt16 = narrow}};
  std::vector<const char*> extensions;
  // A device that offers this must have it enabled. All that it leaves out concerns graphics, or events.
  if (const char* subset = "VK_KHR_portability_subset"; Survey(physical).has(subset)) extensions.push_back(subset);
  const auto enable = [&](bool wanted, auto& more, const char* extension = nullptr) {
    if (!wanted) return;
    more.pNext = std::exchange(features.pNext, &more);
    if (extension) extensions.push_back(extension);
  };
  vk::PhysicalDeviceVulkan11Features core11{.storageBuffer16BitAccess = narrow};
  enable(true, core11);
  vk::PhysicalDeviceVulkan12Features core12{
      .storageBuffer8BitAccess = narrow,
      .shaderFloat16 = narrow,
      .shaderInt8 = narrow,
      .shaderSubgroupExtendedTypes = offered.shaderSubgroupExtendedTypes,
      .vulkanMemoryModel = has_memory_model(offered),
      .vulkanMemoryModelDeviceScope = has_memory_model(offered),
  };
  enable(true, core12);
  vk::PhysicalDeviceSubgroupSizeControlFeatures subgroups{.subgroupSizeControl = limits.pins_subgroups,
                                                          .computeFullSubgroups = true};
  enable(info.capabilities.subgroup_size > 0, subgroups, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  vk::PhysicalDeviceShaderIntegerDotProductFeatures dot{.shaderIntegerDotProduct = true};
  enable(used.integer_dot, dot, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
  vk::PhysicalDeviceShaderBfloat16FeaturesKHR bfloat{
      .shaderBFloat16Type = true, .shaderBFloat16CooperativeMatrix = static_cast<bool>(used.bfloat_matrix)};
  enable(used.bfloat, bfloat, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrix{.cooperativeMatrix = true};
  enable(matrices, matrix, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  vk::PhysicalDevicePipelineRobustnessFeatures robustness{.pipelineRobustness = true};
  enable(limits.can_drop_checks, robustness, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME);
  vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{.pipelineExecutableInfo = true};
  enable(limits.has_statistics, statistics, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  if (limits.import_alignment > 0) extensions.push_back(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);

  const float priority = 1;
  std::vector<vk::DeviceQueueCreateInfo> queues;
  for (const std::optional<std::uint32_t> family : {std::optional(queue_family), transfer_family}) {
    if (family) queues.push_back({.queueFamilyIndex = *family, .queueCount = 1, .pQueuePriorities = &priority});
  }
  return physical.createDevice({.pNext = &features,
                                .queueCreateInfoCount = count_of(queues),
                                .pQueueCreateInfos = queues.data(),
                                .enabledExtensionCount = count_of(extensions),
                                .ppEnabledExtensionNames = extensions.data()});
}

}  // namespace runner
