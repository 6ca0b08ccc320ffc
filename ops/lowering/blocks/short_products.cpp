#include "ops/lowering/blocks/short_products.h"

#include <algorithm>

#include "ops/lowering/blocks/chain.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"
#include "ops/lowering/windows/window.h"

namespace runner {
namespace {

constexpr Index kShortSlice = 32;

/// Only `blocks` follows from the input's size, and that has no bearing on the results.
struct ShortTiling {
  Index row_blocks = 1, split = 1, turns = 1, blocks = 1;

  Index threads() const { return row_blocks * split * quads::kLanes; }
  Index pixels() const { return row_blocks * quads::kFragment; }
  /// For a result of this shape, as N,C,H,W.
  Index groups(const Shape& y) const {
    return y[0] * divide_up(y[2] * y[3], pixels()) * divide_up(y[1], blocks * quads::kFragment);
  }
};

/// What a kernel needs beside the product's own.
struct Extras {
  Index taps = 1;  ///< Loads for each vector of x.
  Index registers = 0, shared_bytes = 0;
};

/// The fewest turns with at most `most_subgroups` shares, and then rows enough for about `subgroups`.
ShortTiling short_tiling(Index channels, Index most_subgroups, Index subgroups, const Capabilities& device) {
  most_subgroups = std::min<Index>(most_subgroups, device.max_threads / quads::kLanes);
  const Index slices = divide_up(channels, kShortSlice), turns = divide_up(slices, most_subgroups);
  const Index split = divide_up(slices, turns);
  return {.row_blocks = std::min(divide_up(subgroups, split), most_subgroups / split), .split = split, .turns = turns};
}

bool fits(const ShortTiling& tiling, const Extras& extras, const Capabilities& device) {
  constexpr Index kOtherRegisters = 32;
  const Index threads = tiling.threads();
  const Index registers = kOtherRegisters + 8 * tiling.turns * (extras.taps + tiling.blocks) + extras.registers;
  return threads <= device.max_threads && registers <= most_registers(round_up(threads, 4 * quads::kLanes), device) &&
         threads * tiling.blocks * 32 + extras.shared_bytes <= quads::free_shared_bytes(device, threads);
}

/// With the narrowest tile that lets the device start all workgroups at once. None if it is far from that.
std::optional<ShortTiling> widened(ShortTiling tiling, const Shape& y, const Extras& extras,
                                   const Capabilities& device) {
  constexpr Index kThreadsForAUnit = 256, kMostBlocks = 4;
  const Index room = device.compute_units * divide_up(kThreadsForAUnit, tiling.threads());
  std::optional<ShortTiling> found;
  for (; tiling.blocks <= kMostBlocks && fits(tiling, extras, device); ++tiling.blocks) {
    if (!found || tiling.groups(y) < found->groups(y)) found = tiling;
    if (found->groups(y) <= room) break;
  }
  return found && found->groups(y) <= 2 * room ? found : std::nullopt;
}

bool has_short_operands(const Lowering& lowering, ValueId x, const Node& product) {
  const Graph& graph = lowering.graph();
  return quads::take_floats(lowering.target()) && lowering.need(x).storage == operand_storage(lowering.target()) &&
         !lowering.need(product.output).fp32_product && graph.shape(x)[1] % 8 == 0 &&
         element_count(graph.shape(x)) > 0 && element_count(graph.shape(product.output)) > 0;
}

/// `y` has the shape of the product's result.
Launch short_launch(Lowering& lowering, const std::string& kernel, const ShortTiling& tiling, ValueId source,
                    const Window& window, const Node& product, const Shape& y) {
  const Storage storage = operand_storage(lowering.target());
  const View x = as_vectors(lowering, source);
  Launch launch(quads::kernel_name(kernel, storage, lowering.device()), tiling.threads());
  quads::set_backing(launch, lowering.device());
  set_window(launch, window, false, x, lay_out(y, storage, kChannelsLast).permuted(kChannelsLast));
  launch.set("COLUMNS", y[1]).set("SPLIT", tiling.split).set("TURNS", tiling.turns).set("BLOCKS", tiling.blocks);
  launch.read("x", x).read("w", packed_filters(lowering, product)).hold("CHANNELS").hold("w_");
  return launch;
}

Dispatch short_dispatch(Launch& launch, Index groups, const Graph& graph, const Node& product, const Shape& y) {
  Dispatch dispatch = launch.hold("exciter_").hold_alignments().in_groups(groups);
  dispatch.flops = 2.0 * real(element_count(y)) * real(graph.shape(product.inputs[1])[1]);
  return dispatch;
}

GenericForm generic_short_product(ShortTiling tiling, const Shape& y, bool adds_up) {
  tiling.blocks = 1;
  Launch launch({}, tiling.threads());
  if (adds_up) launch.set("ADDERS", tiling.threads()).hold("ADDERS");
  return launch.set("BLOCKS", 1).as_generic(tiling.groups(y));
}

std::optional<ShortTiling> pooling_tiling(const Lowering& lowering, const Node& pool, const Node& product) {
  constexpr Index kMostSplit = 16, kSubgroups = 4;
  const Pair& size = std::get<Pool>(pool.op).window.size;
  return widened(short_tiling(lowering.graph().shape(pool.output)[1], kMostSplit, kSubgroups, lowering.device()),
                 lowering.graph().shape(product.output), {.taps = size[0] * size[1]}, lowering.device());
}

ValueId source_of(const ProductMean& layers) {
  return (layers.mean_comes_first ? layers.mean : layers.product)->inputs[0];
}

/// The tallest tile that fits, up to the pixels of a classifier's last picture.
std::optional<ShortTiling> averaging_tiling(Index channels, const Capabilities& device) {
  constexpr Index kMostSubgroups = 16, kOperandRegisters = 16;
  for (Index row_blocks = 4; row_blocks > 0; row_blocks /= 2) {
    const Index subgroups = std::min<Index>(kMostSubgroups, device.max_threads / quads::kLanes);
    ShortTiling tiling = short_tiling(channels, divide_up(subgroups, row_blocks), 1, device);
    tiling.row_blocks = row_blocks;
    if (fits(tiling, {.registers = kOperandRegisters, .shared_bytes = tiling.threads() * 16}, device)) return tiling;
  }
  return std::nullopt;
}

std::optional<ShortTiling> exciting_tiling(const Lowering& lowering, const SqueezeExcite& block, const Node& product) {
  constexpr Index kMostSplit = 18, kSubgroups = 8;
  const Index channels = lowering.graph().shape(product.inputs[0])[1];
  const Index shares = block.shares.shape[1], units = block.shares.shape[2];
  const ShortTiling tiling = short_tiling(channels, kMostSplit, kSubgroups, lowering.device());
  const Index threads = tiling.threads();
  if (std::max(channels, units) > 4 * threads) return std::nullopt;
  const Index share_turns = divide_up(shares, threads / divide_up(units, 4));
  const Index unit_turns = divide_up(units, threads / (channels / 4));
  const Extras extras{.registers = 4 * share_turns + 2 * unit_turns,
                      .shared_bytes = threads * 16 + 4 * round_up(units, 4) + 2 * channels};
  return widened(tiling, lowering.graph().shape(product.output), extras, lowering.device());
}

}  // namespace

bool can_pool_in_product(const Lowering& lowering, const Node& pool, const Node& product) {
  const Graph& graph = lowering.graph();
  return is_plain_max_pool(graph, pool) && pool.epilogue.expression.empty() && is_pointwise(graph, product) &&
         reads_only_as_input(product, pool.output) && has_short_operands(lowering, pool.inputs[0], product) &&
         can_share_kernel(graph, {&product}, 2, lowering.target()) && pooling_tiling(lowering, pool, product);
}

void add_pool_product(Lowering& lowering, const Node& pool, const Node& product) {
  const Shape& y = lowering.graph().shape(product.output);
  const ShortTiling tiling = pooling_tiling(lowering, pool, product).value();
  Launch launch =
      short_launch(lowering, "pool_product", tiling, pool.inputs[0], std::get<Pool>(pool.op).window, product, y);
  launch.result(lowering.result(product, kChannelsLast).permuted(kChannelsLast));
  Dispatch dispatch = short_dispatch(launch, tiling.groups(y), lowering.graph(), product, y);
  dispatch.generic = generic_short_product(tiling, y, false);
  lowering.add(std::move(dispatch));
}

bool can_average_in_product(const Lowering& lowering, const ProductMean& layers) {
  const Graph& graph = lowering.graph();
  if (!is_pointwise(graph, *layers.product) || !has_short_operands(lowering, source_of(layers), *layers.product) ||
      (layers.mean_comes_first ? !layers.mean->epilogue.expression.empty()
                               : std::ranges::count(layers.mean->epilogue.operands, layers.product->output) > 0) ||
      !can_share_kernel(graph, {layers.product, layers.mean}, 2, lowering.target())) {
    return false;
  }
  // Every workgroup reads a whole image, one tile after another.
  constexpr Index kMostElements = 96 << 10, kMostTiles = 4;
  const Shape& x = graph.shape(source_of(layers));
  const std::optional<ShortTiling> tiling = averaging_tiling(x[1], lowering.device());
  const Shape means{x[0], graph.shape(layers.product->output)[1], 1, 1};
  return tiling && x[1] * x[2] * x[3] <= kMostElements && x[2] * x[3] <= kMostTiles * tiling->pixels() &&
         tiling->groups(means) <= lowering.device().compute_units;
}

void add_product_mean(Lowering& lowering, const ProductMean& layers) {
  const Node& product = *layers.product;
  Shape y = lowering.graph().shape(source_of(layers));
  const ShortTiling tiling = averaging_tiling(y[1], lowering.device()).value();
  y[1] = lowering.graph().shape(product.output)[1];
  Launch launch = short_launch(lowering, "product_mean", tiling, source_of(layers), {}, product, y);
  const auto [first, last] =
      layers.mean_comes_first ? std::pair(layers.mean, &product) : std::pair(&product, layers.mean);
  launch.results(lowering.inner_result(*first).permuted(kChannelsLast),
                 lowering.result(*last, kChannelsLast).permuted(kChannelsLast));
  launch.set_float("MEAN_FACTOR", 1 / static_cast<float>(y[2] * y[3]));
  const Shape means{y[0], y[1], 1, 1};
  Dispatch dispatch = short_dispatch(launch, tiling.groups(means), lowering.graph(), product, y);
  dispatch.generic = generic_short_product(tiling, means, true);
  lowering.add(std::move(dispatch));
}

bool can_excite_in_product(const Lowering& lowering, const SqueezeExcite& block, const Node& product) {
  const Graph& graph = lowering.graph();
  const Shape& x = graph.shape(product.inputs[0]);
  const Shape gates{x[0], x[1], 1, 1};
  return graph.shape(block.second->output) == gates && graph.shape(product.inputs[2]) == gates &&
         has_short_operands(lowering, product.inputs[0], product) &&
         can_share_kernel(graph, {block.first, block.second, &product}, 4, lowering.target()) &&
         exciting_tiling(lowering, block, product);
}

void add_excite_product(Lowering& lowering, const SqueezeExcite& block, const Node& product) {
  const Shape& y = lowering.graph().shape(product.output);
  const ShortTiling tiling = exciting_tiling(lowering, block, product).value();
  Launch launch = short_launch(lowering, "excite_product", tiling, product.inputs[0], {}, product, y);
  const Result result = lowering.result(product, kChannelsLast).permuted(kChannelsLast);
  bind_excite(lowering, block, lowering.graph().shape(product.inputs[0])[1] / 4, &result, launch);
  Dispatch dispatch = short_dispatch(launch, tiling.groups(y), lowering.graph(), product, y);
  dispatch.generic = generic_short_product(tiling, y, true);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
