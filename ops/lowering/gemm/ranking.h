#pragma once

#include <mutex>

#include "ops/lowering/gemm/tiling.h"

namespace runner {

/// A product, and the kernel that is to run it.
struct TilingProblem {
  std::string kernel_name;
  ProductKernel kernel;
  FragmentSize fragment;
  ProductSize size;

  /// As `Dispatch::problem`.
  std::string name() const;
};

std::vector<Tiling> all_tilings(const TilingProblem& problem, const Capabilities& device);
std::string name_of(const Tiling& tiling);

/// Those worth measuring, best first by the cost model. One that is `named` keeps a place, however unlikely.
std::vector<Tiling> likeliest_tilings(const TilingProblem& problem, const Capabilities& device,
                                      const std::string& named = {});

/// Ranks tilings for layers that come back with other numbers of rows. A layer has thousands, but little in their
/// costs depends on the rows, so what it keeps of them rules nearly all out at a glance. It serves one device, and
/// any thread.
class TilingMemo {
 public:
  /// The first of `likeliest_tilings`.
  Tiling best(const TilingProblem& problem, const Capabilities& device);
  /// For the generic build. It is the same for all sizes of one layer.
  Tiling replaying(const TilingProblem& problem, const Capabilities& device);

 private:
  struct Layer;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Layer>> layers_;
  std::map<std::string, Tiling> replaying_;
};

}  // namespace runner
