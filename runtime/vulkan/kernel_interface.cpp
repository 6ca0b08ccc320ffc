#include "runtime/vulkan/kernel_interface.h"

#include "core/base/error.h"

namespace runner {

KernelInterface::KernelInterface(const KernelCode& code) : constants_(code.constants) {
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

std::map<std::uint32_t, std::uint32_t> KernelInterface::constants(std::span<const Parameter> parameters) const {
  std::map<std::uint32_t, std::uint32_t> values;
  for (const auto& [name, bits] : parameters) values[constant_id(name)] = bits;
  for (std::uint32_t id = 0; id < constants_.size(); ++id) {
    if (constants_[id].required && !values.contains(id)) {
      fail(Fault::Internal, "nobody set the kernel's parameter {}", constants_[id].name);
    }
  }
  return values;
}

}  // namespace runner
