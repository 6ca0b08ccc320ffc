#pragma once

#include <map>
#include <string_view>
#include <unordered_map>

#include "ops/plan/program.h"
#include "shaders/kernels.h"

namespace runner {

/// The names that a kernel gives to its specialization constants and its buffers.
class KernelInterface {
 public:
  explicit KernelInterface(const KernelCode& code);

  // All fail with `Fault::Internal` on a name that the kernel lacks.
  std::uint32_t constant_id(std::string_view parameter) const;
  std::uint32_t slot(std::string_view tensor) const;
  /// The constants that these set, by id, with the last value of each. It also fails if a required one is unset.
  std::map<std::uint32_t, std::uint32_t> constants(std::span<const Parameter> parameters) const;

 private:
  std::unordered_map<std::string_view, std::uint32_t> constant_ids_, slots_;
  std::span<const KernelConstant> constants_;
};

}  // namespace runner
