#include "runtime/vulkan/poison.h"

#include <cstring>

#include "core/base/error.h"

namespace runner {
namespace {

// Both are NaN as fp32, as fp16 and as bf16.
constexpr std::uint32_t kUnwritten = 0x7FC07FC0, kSentinel = 0x7FE57FE5;

}  // namespace

void write_sentinels(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof kSentinel)
    std::memcpy(&bytes[at], &kSentinel, sizeof kSentinel);
}

Poison::Poison(Allocator& allocator, const Program& program, const Workspace& workspace, std::size_t wave_count)
    : program_(program),
      workspace_(workspace),
      born_(wave_count),
      dying_(wave_count),
      saved_(allocator, Memory::Host, 2 * workspace.margin() * std::ssize(program.buffers)) {
  for (const Arena::Block& block : workspace.arena().blocks) {
    born_[block.first_wave].push_back(block.buffer);
    dying_[block.last_wave].push_back(block.buffer);
  }
  for (BufferId buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
    const Buffer::Role role = program.buffers[buffer].role;
    if (role == Buffer::Role::Input || role == Buffer::Role::Output) born_.front().push_back(buffer);
    if (role != Buffer::Role::Scratch) dying_.back().push_back(buffer);
  }
}

std::array<Range, 2> Poison::margins_of(BufferId buffer) const {
  const Range& range = workspace_.on_device(buffer);
  const Index margin = workspace_.margin();
  return {range.part(-margin, margin), range.part(range.bytes, margin)};
}

Range Poison::saved_margins_of(BufferId buffer) const {
  return saved_.range().part(2 * workspace_.margin() * buffer, 2 * workspace_.margin());
}

void Poison::record_before(std::size_t wave, Commands& commands) const {
  commands.barrier(Stage::Device, Stage::Copies);
  for (const BufferId buffer : born_[wave]) {
    for (const Range& margin : margins_of(buffer)) commands.fill(margin, kSentinel);
    if (program_.buffers[buffer].role != Buffer::Role::Input) commands.fill(workspace_.on_device(buffer), kUnwritten);
  }
  commands.barrier(Stage::Copies, Stage::Kernels);
}

void Poison::record_after(std::size_t wave, Commands& commands) const {
  commands.barrier(Stage::Device, Stage::Copies);
  for (const BufferId buffer : dying_[wave]) {
    const auto [before, after] = margins_of(buffer);
    commands.copy(before, saved_margins_of(buffer));
    commands.copy(after, saved_margins_of(buffer).part(before.bytes, after.bytes));
  }
  commands.barrier(Stage::Copies, Stage::Host);
}

void Poison::verify() const {
  std::vector<std::byte> intact(2 * workspace_.margin());
  write_sentinels(intact);
  for (const std::vector<BufferId>& buffers : dying_) {
    for (const BufferId buffer : buffers) {
      if (std::memcmp(saved_margins_of(buffer).mapped, intact.data(), intact.size()) != 0) {
        fail(Fault::Internal, "a kernel wrote outside the buffer of {}", program_.buffers[buffer].name);
      }
    }
  }
}

}  // namespace runner
