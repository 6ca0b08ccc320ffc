#include "runtime/vulkan/kernel_interface.h"

#include "core/base/error.h"

namespace runner {
namespace {

/// As in shaders/common/kernel.glsl.
constexpr std::uint32_t kFirstPlace = 0x80000000, kPlaces = 256;

}  // namespace

KernelInterface::KernelInterface(const KernelCode& code) : code_(code) {
  for (std::uint32_t id = 0; id < code.constants.size(); ++id) constant_ids_[code.constants[id].name] = id;
  for (std::uint32_t slot = 0; slot < code.tensors.size(); ++slot) slots_[code.tensors[slot]] = slot;
}

std::uint32_t KernelInterface::constant_id(std::string_view parameter) const {
  const auto found = constant_ids_.find(parameter);
  if (found == constant_ids_.end()) fail(Fault::Internal, "the kernel has no parameter {}", parameter);
  return found->second;
}

std::uint32_t KernelInterface::slot(std::string_view tensor) const {
  const auto found = slots_.find(tensor);
  if (found == slots_.end()) fail(Fault::Internal, "the kernel has no tensor {}", tensor);
  return found->second;
}

KernelSettings KernelInterface::settings(const Dispatch& dispatch) const {
  std::vector<const Parameter*> latest(code_.constants.size());
  for (const Parameter& parameter : dispatch.parameters) latest[constant_id(parameter.name.text())] = &parameter;
  if (code_.generic) {
    for (const Parameter& change : dispatch.generic.value().changes) latest[constant_id(change.name.text())] = &change;
  }
  KernelSettings settings;
  settings.slots = {0};
  for (const Binding& binding : dispatch.bindings) settings.slots.push_back(slot(binding.name));
  if (code_.generic) settings.slots.push_back(kBindingSlots - 1);
  settings.constants.resize(latest.size());
  for (std::size_t id = 0; id < latest.size(); ++id) {
    const KernelConstant& constant = code_.constants[id];
    const Parameter* parameter = latest[id];
    if (parameter == nullptr) {
      if (constant.required) fail(Fault::Internal, "nobody set the kernel's parameter {}", constant.name);
    } else if (constant.is_size && (!parameter->held || parameter->bits - kFirstPlace < kPlaces)) {
      settings.constants[id] = kFirstPlace + static_cast<std::uint32_t>(settings.sizes.size());
      settings.sizes.push_back(parameter->bits);
    } else {
      settings.constants[id] = parameter->bits;
    }
  }
  return settings;
}

}  // namespace runner
