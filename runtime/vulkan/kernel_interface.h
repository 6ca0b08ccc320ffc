#pragma once

#include <string_view>
#include <unordered_map>

#include "ops/plan/program.h"
#include "shaders/kernels.h"

namespace runner {

/// What a pipeline is made from, and what it reads when it runs.
struct KernelSettings {
  std::vector<std::optional<std::uint32_t>> constants;  ///< By id.
  std::vector<std::uint32_t> sizes;                     ///< Those that a generic build reads from memory.
  /// That the dispatch binds, in order: the status word's, its tensors', and then that of any sizes.
  std::vector<std::uint32_t> slots;
};

/// The names that a kernel gives to its specialization constants and its buffers.
class KernelInterface {
 public:
  explicit KernelInterface(const KernelCode& code);

  // All fail with `Fault::Internal` on a name that the kernel lacks.
  std::uint32_t constant_id(std::string_view parameter) const;
  std::uint32_t slot(std::string_view tensor) const;
  /// It also fails if a required parameter is unset.
  KernelSettings settings(const Dispatch& dispatch) const;

 private:
  const KernelCode& code_;
  std::unordered_map<std::string_view, std::uint32_t> constant_ids_, slots_;
};

}  // namespace runner
