#pragma once

#include "runtime/vulkan/commands.h"
#include "runtime/vulkan/workspace.h"

namespace runner {

void write_sentinels(std::span<std::byte> bytes);

/// Exposes kernels that read what nobody wrote, or write beside their buffer. When a buffer's life begins it is filled
/// with NaN between sentinels, and when it ends the sentinels are saved for `verify`.
class Poison {
 public:
  Poison(Allocator& allocator, const Program& program, const Workspace& workspace, std::size_t wave_count);

  void record_before(std::size_t wave, Commands& commands) const;
  void record_after(std::size_t wave, Commands& commands) const;
  /// After a run. Fails with `Fault::Internal`, naming the buffer.
  void verify() const;

 private:
  std::array<Range, 2> margins_of(BufferId buffer) const;
  Range saved_margins_of(BufferId buffer) const;

  const Program& program_;
  const Workspace& workspace_;
  std::vector<std::vector<BufferId>> born_, dying_;  ///< By wave.
  DeviceBuffer saved_;
};

}  // namespace runner
