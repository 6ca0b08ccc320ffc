#pragma once

#include "ops/plan/waves.h"

namespace runner {

struct ArenaRules {
  Index alignment = 256;
  Index margin = 0;  ///< Kept free on both sides of every buffer. A multiple of the alignment.
  /// The largest allocation, and a multiple of the alignment. A larger arena is made of several such pages, and no
  /// buffer spans two.
  Index page_bytes = Index{1} << 62;
};

/// Where the scratch buffers of a program lie. Buffers share memory only if no wave needs both.
struct Arena {
  struct Block {
    BufferId buffer = 0;
    int first_wave = 0, last_wave = 0;
    Index offset = 0, bytes = 0;  ///< With the margins.
  };
  std::vector<Block> blocks;  ///< In order of their first wave.
  Index bytes = 0;
  Index largest_live_bytes = 0;  ///< The most that one wave needs. No placement can be smaller.
};

Arena plan_arena(const Program& program, std::span<const Wave> waves, const ArenaRules& rules = {});

}  // namespace runner
