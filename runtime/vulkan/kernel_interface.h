#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace runner {

/// The names that a compiled kernel gives to its specialization constants and its buffers.
class KernelInterface {
 public:
  explicit KernelInterface(std::span<const std::uint32_t> spirv);

  /// Both fail with `Fault::Internal` on a name that the kernel lacks.
  std::uint32_t constant_id(const std::string& parameter) const;
  std::uint32_t slot(const std::string& tensor) const;

 private:
  std::map<std::string, std::uint32_t> constant_ids_, slots_;
};

}  // namespace runner
