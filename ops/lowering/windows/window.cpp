#include "ops/lowering/windows/window.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/primitives.h"
#include "ops/lowering/weights.h"
#include "ops/lowering/windows/depthwise_patches.h"

namespace runner {
namespace {

constexpr Index kWindowThreads = 128;

Index block_items(const Shape& y, const Pair& block) {
  return y[0] * divide_up(y[1], block[0]) * divide_up(y[2], block[1]) * divide_up(y[3], 4);
}

struct Blocking {
  Pair block;          ///< The output pixels of one thread.
  bool eager = false;  ///< All its loads are in flight at once.
};

/// Larger blocks load less, but leave fewer threads to hide the wait for memory. Best first.
std::vector<Blocking> depthwise_blockings(const Capabilities& device, const Convolution& convolution, const Shape& y) {
  const Window& window = convolution.window;
  const Index taps = window.size[0] * window.size[1];
  if (convolution.transposed || window.dilation != Pair{1, 1} || taps > 49 || std::ranges::max(window.stride) > 2) {
    return {{{1, 1}, taps <= 25}};
  }
  if (device.software)
    return {{{1, 2}}, {{1, 1}, true}, {{2, 2}, true}};  // Its compiler is slow on long unrolled code.

  // Compilers won't unroll a large block of a large window, so that goes a row of taps at a time.
  constexpr Index kFewTaps = 25, kOtherRegisters = 48;
  const std::vector<Pair> blocks = taps > kFewTaps ? std::vector<Pair>{{1, 14}, {1, 8}, {1, 7}, {1, 4}, {1, 2}, {1, 1}}
                                                   : std::vector<Pair>{{2, 2}, {1, 2}, {1, 1}, {2, 4}, {1, 4}, {7, 1}};
  std::vector<Blocking> blockings;
  for (const Pair& block : blocks) {
    const Index pixels =
        ((block[0] - 1) * window.stride[0] + window.size[0]) * ((block[1] - 1) * window.stride[1] + window.size[1]);
    const Index spare_registers = most_registers(kWindowThreads, device) - kOtherRegisters - 8 * block[0] * block[1];
    if (pixels + taps <= std::min<Index>(72, spare_registers / 2)) blockings.push_back({block, true});
    if (spare_registers >= 2 * window.size[1] || block == Pair{1, 1}) blockings.push_back({block, false});
  }
  const auto chosen = std::ranges::find_if(blockings, [&](const Blocking& way) {
    return way.block == Pair{1, 1} ||
           (way.block[0] <= y[1] && (way.block[1] <= 2 || 8 * y[2] >= 7 * round_up(y[2], way.block[1])) &&
            block_items(y, way.block) >= Index{256} * device.compute_units);
  });
  std::rotate(blockings.begin(), chosen, chosen + 1);
  return blockings;
}

/// Every blocking sums a window in the same order.
GenericForm generic_depthwise(const Capabilities& device, const Convolution& convolution, const Shape& y) {
  const Shape long_row{1, 1, kMaxElements, 4};
  const auto [block, eager] = depthwise_blockings(device, convolution, long_row).front();
  const Index items = block_items(y, block);
  Launch launch({}, kWindowThreads);
  launch.set("BLOCK_H", block[0]).set("BLOCK_W", block[1]).set("EAGER", eager).set("WORK_ITEMS", items);
  return launch.set("LEAVES_INPUT", true).hold("LEAVES_INPUT").as_generic(divide_up(items, kWindowThreads));
}

/// The output rows of one thread. More share their rows of taps, but leave fewer threads to hide the wait for memory.
Index pooled_rows(const Window& window, const Shape& y, const Capabilities& device) {
  if (window.dilation[0] > 1 || window.stride[0] > window.size[0] || window.size[0] > 16) return 1;
  Index rows = 4;
  while (rows > 1 && (rows > y[1] || block_items(y, {rows, 1}) < Index{512} * device.compute_units)) rows /= 2;
  return rows;
}

}  // namespace

void set_window(Launch& launch, const Window& window, bool transposed, const View& x, const View& y) {
  const auto in = std::span(x.shape).last(4);
  const auto out = std::span(y.shape).last(4);
  bool leaves_input = transposed;
  for (int i = 0; i < 2; ++i) {
    const Index last = (out[i + 1] - 1) * window.stride[i] - window.pad[i] + (window.size[i] - 1) * window.dilation[i];
    leaves_input |= window.pad[i] > 0 || last >= in[i + 1];
    const std::string_view side = i == 0 ? "_H" : "_W";
    launch.set_extent({"IN", side}, in[i + 1])
        .set_extent({"OUT", side}, out[i + 1])
        .set({"KERNEL", side}, window.size[i]);
    launch.set({"STRIDE", side}, window.stride[i]).set({"DILATION", side}, window.dilation[i]);
    launch.set({"PAD", side}, window.pad[i]);
  }
  launch.set_extent("IMAGES", in[0])
      .set("CHANNELS", in[3])
      .set("TRANSPOSED", transposed)
      .set("LEAVES_INPUT", leaves_input);
  if (window == Window{}) launch.hold("PAD_").hold("LEAVES_INPUT");
}

bool is_pointwise(const Graph& graph, const Node& node) {
  const auto* convolution = std::get_if<Convolution>(&node.op);
  if (convolution == nullptr || convolution->window != Window{} || convolution->groups != 1) return false;
  const Shape &x = graph.shape(node.inputs[0]), &y = graph.shape(node.output);
  return !convolution->transposed && node.inputs.size() == 2 && x[2] == y[2] && x[3] == y[3] &&
         graph.dtype(node.inputs[0]) == DType::Float32;
}

void add_depthwise(Lowering& lowering, const Convolution& convolution, const View& x, View w, const Result& result) {
  if (add_depthwise_patches(lowering, convolution, x, w, result)) return;
  const bool integers = holds_integers(x.storage);
  const bool has_fixed_channels = lowering.constant_in(w.buffer) != nullptr;
  if (has_fixed_channels) {
    w = pack_weights(lowering, w, operand_storage(lowering.target(), integers), round_up(w.shape[2], 4));
  }
  const Shape& y = result.output().shape;
  const Window& window = convolution.window;
  Choice choice{lowering.target(),
                format("depthwise {} {} {}x{} stride {} {}-bit", to_string(x.shape), to_string(y), window.size[0],
                       window.size[1], window.stride[0], 8 * bytes_per_element(x.storage))};
  const std::vector<Blocking> blockings = depthwise_blockings(lowering.device(), convolution, y);
  for (const auto& [block, eager] : blockings)
    choice.variants.push_back(format("{}x{}{}", block[0], block[1], eager ? "e" : ""));
  const auto [block, eager] = blockings[choice.pick()];

  Launch launch("depthwise", kWindowThreads);
  set_window(launch, window, convolution.transposed, x, result.output());
  // A block that hangs over the edge reads pixels that no real window does.
  if (y[1] % block[0] != 0 || y[2] % block[1] != 0) launch.set("LEAVES_INPUT", true);
  launch.set("EAGER", eager);
  launch.set("BLOCK_H", block[0])
      .set("BLOCK_W", block[1])
      .set("INTEGERS", integers)
      .set("PAD_VALUE", convolution.pad_value);
  launch.read("x", x).read("w", w).result(result);
  if (has_fixed_channels) launch.hold("CHANNELS").hold("w_").hold_alignments();
  Dispatch dispatch = launch.over_items(block_items(y, block));
  dispatch.generic = generic_depthwise(lowering.device(), convolution, y);
  dispatch.flops = 2.0 * static_cast<double>(element_count(y) * window.size[0] * window.size[1]);
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
}

void lower(Lowering& lowering, const Node& node, const Pool& pool) {
  const View x = lowering.view(node.inputs[0]).permuted(kChannelsLast);
  const Result result = lowering.result(node, kChannelsLast).permuted(kChannelsLast);
  Launch launch("pool", kWindowThreads);
  set_window(launch, pool.window, false, x, result.output());
  launch.set("AVERAGE", pool.kind == Pool::Kind::Average).set("INTEGERS", holds_integers(x.storage));
  launch.set_each("COUNT_FROM", pool.count_from).set_each("COUNT_TO", pool.count_to);
  const Shape& y = result.output().shape;
  const Index rows = pooled_rows(pool.window, y, lowering.device());
  if (y[1] % rows != 0) launch.set("LEAVES_INPUT", true);
  Dispatch dispatch = launch.set("BLOCK_H", rows).read("x", x).result(result).over_items(block_items(y, {rows, 1}));
  const Index items = block_items(y, {1, 1});
  Launch generic({}, kWindowThreads);
  dispatch.generic = generic.set("BLOCK_H", 1).set("WORK_ITEMS", items).as_generic(divide_up(items, kWindowThreads));
  lowering.add(std::move(dispatch));
}

}  // namespace runner
