#pragma once

#include "ops/lowering/gemm/ranking.h"

namespace runner {

/// Tiles the products of one program. Networks repeat their layers, so it ranks each problem's tilings only once.
class Tiler {
 public:
  /// Chooses the product's tiling, by measurement or else by the cost model, and completes the launch with it.
  Dispatch tile(Launch& launch, const TilingProblem& problem, const Target& target);

 private:
  std::map<std::string, std::vector<Tiling>> likeliest_;
};

}  // namespace runner
