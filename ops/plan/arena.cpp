#include "ops/plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace runner {
namespace {

using Block = Arena::Block;
using Blocks = std::vector<Block>;
/// For each block, the others that are live at the same time.
using Conflicts = std::vector<std::vector<int>>;

/// The search for a tight placement stops this near to the lower bound, or when it has used up its effort.
constexpr double kTightEnough = 1.05;
constexpr int kMostAttempts = 64;
/// In conflicts visited. It grows only linearly with the program.
Index search_effort(const Blocks& blocks) {
  return 1'000'000 + 64 * std::ssize(blocks);
}

Blocks find_lifetimes(const Program& program, std::span<const Wave> waves, const ArenaRules& rules) {
  Blocks blocks;
  std::vector<int> block_of(program.buffers.size(), -1);
  for (int wave = 0; wave < std::ssize(waves); ++wave) {
    for (const int dispatch : waves[wave]) {
      for (const Binding& binding : program.dispatches[dispatch].bindings) {
        const Buffer& buffer = program.buffers[binding.buffer];
        if (buffer.role != Buffer::Role::Scratch) continue;
        int& block = block_of[binding.buffer];
        if (block < 0) {
          block = static_cast<int>(blocks.size());
          const Index bytes = round_up(buffer.bytes, rules.alignment) + 2 * rules.margin;
          require(bytes <= rules.page_bytes, "{} needs {} bytes, and the device's largest allocation is {}",
                  buffer.name, bytes, rules.page_bytes);
          blocks.push_back({.buffer = binding.buffer, .first_wave = wave, .bytes = bytes});
        }
        blocks[block].last_wave = wave;
      }
    }
  }
  return blocks;
}

Index largest_live_bytes(const Blocks& blocks, std::size_t wave_count) {
  std::vector<Index> live(wave_count + 1);
  for (const Block& block : blocks) {
    live[block.first_wave] += block.bytes;
    live[block.last_wave + 1] -= block.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return *std::max_element(live.begin(), live.end());
}

Index end_of(const Block& block) {
  return block.offset + block.bytes;
}

/// The first offset from `offset` on at which `bytes` lie within one page.
Index within_page(Index offset, Index bytes, Index page_bytes) {
  return offset % page_bytes + bytes <= page_bytes ? offset : round_up(offset, page_bytes);
}

/// Free stretches of the arena. Neighbours within a page are merged.
class Gaps {
 public:
  explicit Gaps(Index page_bytes) : page_bytes_(page_bytes) {}

  /// From the smallest gap that fits, else from the top.
  Index take(Index bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      const Index offset = within_page(top_, bytes, page_bytes_);
      add(top_, offset - top_);
      top_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *best;
    remove(by_offset_.find(offset));
    add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(Index offset, Index bytes) {
    Index end = offset + bytes;
    if (const auto above = by_offset_.find(end); above != by_offset_.end() && end % page_bytes_ != 0) {
      end += remove(above);
    }
    if (auto below = by_offset_.lower_bound(offset); below != by_offset_.begin() && offset % page_bytes_ != 0) {
      --below;
      if (below->first + below->second == offset) offset -= remove(below);
    }
    if (end == top_) {
      top_ = offset;
    } else {
      add(offset, end - offset);
    }
  }

 private:
  void add(Index offset, Index bytes) {
    if (bytes == 0) return;
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  Index remove(std::map<Index, Index>::iterator gap) {
    const auto [offset, bytes] = *gap;
    by_size_.erase({bytes, offset});
    by_offset_.erase(gap);
    return bytes;
  }

  Index page_bytes_;
  Index top_ = 0;
  std::map<Index, Index> by_offset_;
  std::set<std::pair<Index, Index>> by_size_;
};

/// Places blocks as an allocator would, wave by wave. It is quick on any program. Returns the arena's size.
Index place_in_time_order(Blocks& blocks, Index page_bytes) {
  Gaps gaps(page_bytes);
  std::multimap<int, const Block*> by_last_wave;
  Index size = 0;
  for (Block& block : blocks) {
    while (!by_last_wave.empty() && by_last_wave.begin()->first < block.first_wave) {
      const Block* dead = by_last_wave.extract(by_last_wave.begin()).mapped();
      gaps.give_back(dead->offset, dead->bytes);
    }
    block.offset = gaps.take(block.bytes);
    by_last_wave.emplace(block.last_wave, &block);
    size = std::max(size, end_of(block));
  }
  return size;
}

/// None if listing them would use up `effort`. Otherwise it says how many attempts `effort` pays for.
std::optional<std::pair<Conflicts, Index>> find_conflicts(const Blocks& blocks, Index effort) {
  Conflicts conflicts;
  conflicts.resize(blocks.size());  // The sized constructor draws a false warning from GCC 12.
  Index count = std::ssize(blocks);
  for (int first = 0; first < std::ssize(blocks); ++first) {
    for (int second = first + 1; second < std::ssize(blocks); ++second) {
      if (blocks[second].first_wave > blocks[first].last_wave) break;
      if (++count > effort) return std::nullopt;
      conflicts[first].push_back(second);
      conflicts[second].push_back(first);
    }
  }
  return std::pair(std::move(conflicts), effort / count);
}

/// Gives each block in turn the lowest offset that is free for its whole life. Returns the arena's size.
Index place_in_order(Blocks& blocks, std::span<const int> order, const Conflicts& conflicts, Index page_bytes) {
  std::vector<bool> placed(blocks.size());
  std::vector<std::pair<Index, Index>> taken;
  Index size = 0;
  for (const int index : order) {
    taken.clear();
    for (const int other : conflicts[index]) {
      if (placed[other]) taken.emplace_back(blocks[other].offset, end_of(blocks[other]));
    }
    std::sort(taken.begin(), taken.end());
    Block& block = blocks[index];
    block.offset = 0;
    for (const auto& [begin, end] : taken) {
      if (end_of(block) <= begin) break;
      block.offset = within_page(std::max(block.offset, end), block.bytes, page_bytes);
    }
    placed[index] = true;
    size = std::max(size, end_of(block));
  }
  return size;
}

/// Places the largest blocks first. While that isn't tight, the blocks that stick out go first in another attempt.
void tighten(Arena& arena, Index page_bytes) {
  const auto goal = static_cast<Index>(kTightEnough * static_cast<double>(arena.largest_live_bytes));
  if (arena.bytes <= goal) return;
  const auto found = find_conflicts(arena.blocks, search_effort(arena.blocks));
  if (!found) return;
  const auto& [conflicts, attempts] = *found;

  Blocks blocks = arena.blocks;
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return blocks[a].bytes > blocks[b].bytes; });
  for (Index attempt = 0; attempt < std::min<Index>(attempts, kMostAttempts) && arena.bytes > goal; ++attempt) {
    const Index size = place_in_order(blocks, order, conflicts, page_bytes);
    if (size < arena.bytes) {
      arena.blocks = blocks;
      arena.bytes = size;
    }
    const Index too_high = (goal + size) / 2;
    std::stable_partition(order.begin(), order.end(), [&](int index) { return end_of(blocks[index]) > too_high; });
  }
}

}  // namespace

Arena plan_arena(const Program& program, std::span<const Wave> waves, const ArenaRules& rules) {
  Arena arena{.blocks = find_lifetimes(program, waves, rules)};
  arena.largest_live_bytes = largest_live_bytes(arena.blocks, waves.size());
  arena.bytes = place_in_time_order(arena.blocks, rules.page_bytes);
  tighten(arena, rules.page_bytes);
  return arena;
}

}  // namespace runner
