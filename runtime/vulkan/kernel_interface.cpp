#include "runtime/vulkan/kernel_interface.h"

#include "core/base/error.h"

namespace runner {
namespace {

// From the SPIR-V specification. Names come before decorations, and both before any function.
constexpr std::size_t kModuleHeaderWords = 5;
constexpr std::uint32_t kOpName = 5, kOpFunction = 54, kOpDecorate = 71;
constexpr std::uint32_t kSpecIdDecoration = 1, kBinding = 33;

}  // namespace

KernelInterface::KernelInterface(std::span<const std::uint32_t> spirv) {
  std::map<std::uint32_t, const char*> names;
  for (auto words = spirv.subspan(kModuleHeaderWords); !words.empty(); words = words.subspan(words[0] >> 16)) {
    const std::uint32_t opcode = words[0] & 0xFFFF;
    if (opcode == kOpFunction) break;
    if (opcode == kOpName) names[words[1]] = reinterpret_cast<const char*>(&words[2]);
    if (opcode != kOpDecorate || !names.contains(words[1])) continue;
    if (words[2] == kSpecIdDecoration) constant_ids_[names[words[1]]] = words[3];
    if (words[2] == kBinding) slots_[names[words[1]]] = words[3];
  }
}

std::uint32_t KernelInterface::constant_id(const std::string& parameter) const {
  const auto found = constant_ids_.find(parameter);
  if (found == constant_ids_.end()) fail(Fault::Internal, "the kernel has no parameter {}", parameter);
  return found->second;
}

std::uint32_t KernelInterface::slot(const std::string& tensor) const {
  const auto found = slots_.find(tensor + "_words");
  if (found == slots_.end()) fail(Fault::Internal, "the kernel has no buffer {}_words", tensor);
  return found->second;
}

}  // namespace runner
