#include <algorithm>
#include <bit>

#include "core/base/arithmetic.h"
#include "ops/lowering/primitives.h"

namespace runner {

void lower(Lowering& lowering, const Node& node, const CachedAttention& attention) {
  const Capabilities& device = lowering.device();
  const auto operand = [&](int position) { return lowering.view(node.inputs[position]); };
  const View q = operand(0), k = operand(1), v = operand(2), mask = operand(3), past_k = operand(4);
  // With each position's heads side by side, joining them afterwards is free.
  const View y = lowering.place(node.output, {0, 2, 1, 3});
  const auto [batch, heads, queries, width] = std::array{y.shape[0], y.shape[1], y.shape[2], y.shape[3]};

  // A decoding step has few queries, so each takes many threads.
  constexpr Index kSharedBytesForAThread = 64;
  const Index wanted = device.software ? 32 : batch * heads * queries > Index{2} * device.compute_units ? 128 : 512;
  const Index most = std::min<Index>(device.max_threads, device.max_shared_bytes / kSharedBytesForAThread);
  const auto threads = static_cast<Index>(std::bit_floor<std::uint64_t>(std::min(wanted, most)));
  const auto team = std::min(threads, static_cast<Index>(std::bit_ceil<std::uint64_t>(divide_up(width, 4))));
  Launch launch("attention_cached", threads);
  // A CPU's compiler is slow on long unrolled code.
  launch.set("TEAM", team).set("IN_FLIGHT", std::min<Index>(team, device.software ? 2 : 8));
  launch.bind("y", y, Access::Write).read("q", q).read("k", k).read("v", v);
  launch.read("mask", mask.broadcast({batch, heads, queries, mask.shape[3]}), 1);
  launch.read("past_k", past_k).read("past_v", operand(5)).read("past_length", operand(6), 1);
  if (node.inputs.size() > 7) {  // See `fold_rotations`.
    launch.read("q_cos", operand(7)).read("q_sin", operand(8)).read("k_cos", operand(9)).read("k_sin", operand(10));
    launch.set("ROTATES", true);
  }
  launch.set("HEADS", heads).set("HEADS_PER_KEY", heads / k.shape[1]).set("QUERIES", queries);
  launch.set("NEW_KEYS", k.shape[2]).set("MASKED_KEYS", mask.shape[3]).set("CAPACITY", past_k.shape[2]);
  launch.set("DEPTH", q.shape[3]).set("WIDTH", width).set_float("SCALE", attention.scale);
  Dispatch dispatch = launch.in_groups(batch * heads * queries * divide_up(width, 4 * team));
  // Of a full cache, since this decides how a long run is cut into submissions.
  dispatch.flops = 2.0 * static_cast<double>(batch * heads * queries) *
                   static_cast<double>((past_k.shape[2] + k.shape[2]) * (q.shape[3] + width));
  lowering.add(std::move(dispatch));
}

}  // namespace runner
