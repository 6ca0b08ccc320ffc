#include "ops/lowering/windows/depthwise_patches.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

constexpr Index kPlaneChannels = 8;

/// A workgroup's results: a plane for each subgroup, of 16 rows of so many pairs of pixels.
struct PlaneTile {
  Index planes = 1, pairs = 1;

  Index threads() const { return planes * quads::kLanes; }
  Index count(const Shape& y) const {
    return y[0] * divide_up(y[1], quads::kFragment) * divide_up(y[2], 2 * pairs) *
           divide_up(y[3], planes * kPlaneChannels);
  }
  Index patch_width(const Window& window) const { return 2 * (pairs + window.size[1] / 2); }
  Index shared_bytes(const Window& window) const {
    const Index inputs = (quads::kFragment + window.size[0] - 1) * (patch_width(window) + 1);
    const Index sums = quads::kFragment * 4 * (pairs | 1);
    return 16 * (planes * round_up(std::max(inputs, sums), 8) + 8);
  }
  /// Sets it, and returns the number of workgroups: as many as run at once, or a few times that.
  Index set(Launch& launch, const Window& window, const Shape& y, const Capabilities& device) const {
    constexpr Index kMostTurns = 12, kMostSubgroups = 8;
    const Index resident = std::min(device.max_shared_bytes / shared_bytes(window), kMostSubgroups / planes);
    const Index turns = std::min(divide_up(count(y), resident * device.compute_units), kMostTurns);
    const Index groups = divide_up(count(y), turns);
    launch.set_threads(threads()).set("PAIRS", pairs).set("TILES", count(y)).set("GROUPS", groups);
    return groups;
  }
};

/// Those that fit the device, best first for results of shape `y`. No tile changes a result.
std::vector<PlaneTile> plane_tiles(const Window& window, const Shape& y, const Capabilities& device) {
  std::vector<PlaneTile> tiles;
  for (const Index planes : {4, 2, 1}) {
    for (const Index pairs : {8, 7, 4, 2}) {
      const PlaneTile tile{planes, pairs};
      if (tile.shared_bytes(window) <= quads::free_shared_bytes(device, tile.threads())) tiles.push_back(tile);
    }
  }
  std::ranges::stable_sort(tiles, {}, [&](const PlaneTile& tile) {
    // A multiprocessor runs four subgroups at a time. Fewer planes use less of each cache line.
    const Index rounds = divide_up(divide_up(tile.count(y), device.compute_units) * tile.planes, 4);
    return static_cast<double>(rounds * (tile.pairs + 2)) * (1 + 0.5 / static_cast<double>(tile.planes));
  });
  return tiles;
}

/// Only fp16 reports overflows, which is how this kernel refuses inputs that aren't finite.
bool can_use_planes(const Lowering& lowering, const Convolution& convolution, const View& x, const View& w) {
  constexpr Index kLongestSide = 8;
  const Window& window = convolution.window;
  return quads::take_floats(lowering.target()) && !convolution.transposed && window.stride == Pair{1, 1} &&
         window.dilation == Pair{1, 1} && window.size != Pair{1, 1} && std::ranges::max(window.size) <= kLongestSide &&
         lowering.target().precision == Precision::Fp16 && x.storage == Storage::Fp16 && x.shape[3] > 1 &&
         x.has_vectors(3, kPlaneChannels) && lowering.constant_in(w.buffer) != nullptr;
}

/// A small window waits for memory in any kernel. Where half of each tile's rows are spare, the matrices win only while
/// plain arithmetic would have too few threads. And only native ones are fast enough to waste most of their products.
bool is_faster_in_planes(const Window& window, const Shape& y, const Capabilities& device) {
  constexpr Index kFewTaps = 25, kFewResultsForAUnit = 4096;
  return device.half_quads == Quads::Native && window.size[0] * window.size[1] > kFewTaps &&
         (2 * y[1] > quads::kFragment || element_count(y) < kFewResultsForAUnit * device.compute_units);
}

}  // namespace

bool add_depthwise_patches(Lowering& lowering, const Convolution& convolution, const View& x, const View& w,
                           const Result& result) {
  const Capabilities& device = lowering.device();
  const Window& window = convolution.window;
  const Shape& y = result.output().shape;
  if (device.patches == Use::Never || !can_use_planes(lowering, convolution, x, w)) return false;
  if (device.patches != Use::Always && !is_faster_in_planes(window, y, device)) return false;
  const std::vector<PlaneTile> tiles = plane_tiles(window, y, device);
  if (tiles.empty()) return false;

  Choice choice{lowering.target(), format("depthwise_patches {} {}x{}", to_string(y), window.size[0], window.size[1])};
  for (const PlaneTile& tile : tiles) {
    choice.variants.push_back(format("{}x{}x{}", quads::kFragment, 2 * tile.pairs, tile.planes * kPlaneChannels));
  }
  const PlaneTile& tile = tiles[choice.pick()];
  Launch launch(quads::kernel_name("depthwise_patches", x.storage, device), 1);
  quads::set_backing(launch, device);
  set_window(launch, window, false, x, result.output());
  launch.read("w", pack_weights(lowering, w.permuted({2, 0, 1}), x.storage, 8));
  launch.read("x", x).result(result).hold("CHANNELS").hold("w_").hold_alignments();
  Dispatch dispatch = launch.in_groups(tile.set(launch, window, y, device));
  if (lowering.target().sizes_vary) {
    const PlaneTile for_any_size = plane_tiles(window, {1, 1, kMaxElements, y[3]}, device).front();
    Launch generic({}, 1);
    dispatch.generic = generic.as_generic(for_any_size.set(generic, window, y, device));
  }
  dispatch.flops = 2.0 * static_cast<double>(element_count(y) * window.size[0] * window.size[1]);
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
  return true;
}

}  // namespace runner
