#include <algorithm>
#include <numeric>

#include "core/base/arithmetic.h"
#include "core/base/format.h"
#include "ops/lowering/attention/sharing.h"
#include "ops/lowering/primitives.h"
#include "ops/lowering/quads.h"

namespace runner {
namespace {

constexpr Index kVector = 8;

struct AttentionBlocking {
  Index subgroups, chunk;
  Index own_pitch = 0;
};

/// The ways that fit the device, best first. `query` and `value` are the operands' shapes.
std::vector<AttentionBlocking> blockings(const Shape& query, const Shape& value, const Capabilities& device) {
  const Index fragment = device.half_matrix.m;
  const Index key_vectors = round_up(query[3], fragment) / kVector;
  const Index value_vectors = round_up(value[3], fragment) / kVector;
  std::vector<AttentionBlocking> result;
  // Many subgroups share each load of the keys. Few make more workgroups, which a small problem needs to fill the GPU.
  const Index fragments = divide_up(query[2], fragment);
  const bool large = query[0] * query[1] * fragments > Index{8} * device.compute_units;
  std::vector<AttentionBlocking> candidates{{2, 32}, {4, 32}, {2, 64}, {4, 64}, {1, 32}};
  const Index even_share = divide_up(fragments, divide_up(fragments, 8));
  if (large) std::swap(candidates[0], candidates[even_share >= 4 ? 1 : 0]);
  if (large && even_share > 4) candidates.insert(candidates.begin(), {even_share, 32});
  if (device.software) candidates = {{2, 8}};  // Its compiler is slow on long unrolled code.
  for (AttentionBlocking blocking : candidates) {
    blocking.own_pitch = std::max({blocking.chunk / 4, key_vectors, 2 * value_vectors}) + 1;
    const Index vectors =
        blocking.chunk * (key_vectors + value_vectors + 2) + blocking.subgroups * fragment * (blocking.own_pitch + 1);
    if (vectors * 16 <= device.max_shared_bytes && blocking.subgroups * device.subgroup_size <= device.max_threads &&
        blocking.chunk * fragment % (kVector * device.subgroup_size) == 0) {
      result.push_back(blocking);
    }
  }
  return result;
}

/// A kernel, and the queries that each of its workgroups takes.
struct Plan {
  Launch launch;
  Index group_queries;
};

struct Plans {
  Plan specialised, generic;
};

Plan plan_blocking(const AttentionBlocking& way, const Capabilities& device) {
  const Index fragment = device.half_matrix.m;
  Launch launch("attention_matrix", way.subgroups * device.subgroup_size);
  launch.set("FRAGMENT", fragment).set("SUBGROUPS", way.subgroups).set("CHUNK", way.chunk);
  return {launch.set("OWN_PITCH", way.own_pitch), way.subgroups * fragment};
}

Plans on_matrices(const Shape& query, const Shape& value, const Target& target, Choice& choice) {
  const Index fragment = target.device.half_matrix.m;
  const std::vector<AttentionBlocking> ways = blockings(query, value, target.device);
  for (const AttentionBlocking& way : ways)
    choice.variants.push_back(format("{}x{}", way.subgroups * fragment, way.chunk));
  const AttentionBlocking& way = ways[choice.pick()];
  // Only the chunk decides the order of sums, so the generic form takes what a single query would.
  const std::vector<AttentionBlocking> for_one = blockings({1, 1, 1, query[3]}, value, target.device);
  const auto alike = std::ranges::find(for_one, way.chunk, &AttentionBlocking::chunk);
  return {plan_blocking(way, target.device), plan_blocking(alike == for_one.end() ? way : *alike, target.device)};
}

/// Key blocks and their split decide the order of sums, so they arrive at run time, in a workgroup with room for any.
Plan generic_sharing(const Sharing& own, const Shape& query, const Shape& value, const Capabilities& device) {
  Sharing room{1, 4, 1, 4};
  while (room.key_blocks > own.key_blocks && room.registers(query, value) > 255) room.key_blocks /= 2;
  if (!room.fits_workgroup(query, value, device)) room.split = own.split;
  const Index subgroups = room.split > 1 ? room.split : own.owners;
  Launch launch({}, subgroups * quads::kLanes);
  launch.set("QUERY_BLOCKS", 1).set("MOST_KEY_BLOCKS", room.key_blocks).set("MOST_SPLIT", room.split);
  launch.set("MET_ROWS", room.met_rows(value, device));
  return {launch, subgroups / own.split * quads::kFragment};
}

/// The queries have no bearing on the order of sums, so one number of them serves every size.
Plan generic_staging(const Sharing& own, const Shape& query, const Shape& value, const Capabilities& device) {
  Sharing any{1, own.key_blocks, 4, own.split, true};
  if (!any.fits_workgroup(query, value, device)) any.owners = own.owners;
  Launch launch({}, any.threads());
  return {launch.set("QUERY_BLOCKS", 1), any.owners * quads::kFragment};
}

Plans on_quads(const Shape& query, const Shape& value, const Target& target, Choice& choice) {
  const std::vector<Sharing> ways = sharings(query, value, target.device);
  for (const Sharing& way : ways) choice.variants.push_back(way.name());
  const Sharing& way = ways[choice.pick()];
  const std::string family = way.staged ? "attention_staged" : "attention_quads";
  Launch launch(quads::kernel_name(family, operand_storage(target), target.device), way.threads());
  if (!way.staged) launch.set("MET_ROWS", way.met_rows(value, target.device));
  launch.set("QUERY_BLOCKS", way.query_blocks).set("KEY_BLOCKS", way.key_blocks).set("SPLIT", way.split);
  return {{launch, way.owners * way.query_blocks * quads::kFragment},
          (way.staged ? generic_staging : generic_sharing)(way, query, value, target.device)};
}

View as_half_vectors(Lowering& lowering, ValueId value) {
  const Storage storage = operand_storage(lowering.target());
  View view = lowering.view(value);
  if (view.storage == storage && view.has_vectors(3, std::gcd(view.shape[3], kVector))) return view;
  return copied(lowering, view, storage, row_major(4));
}

/// The softmax works on sums where they lie, which would be slow through shared memory.
bool attends_on_quads(const Target& target) {
  return quads::take_floats(target) && target.device.half_quads != Quads::Portable;
}

}  // namespace

bool can_fuse_attention(const Graph& graph, const Node& node, const Target& target) {
  const Capabilities& device = target.device;
  const FragmentSize& fragment = device.half_matrix;
  const Shape& query = graph.shape(node.inputs[0]);
  const Shape& value = graph.shape(node.inputs[2]);
  const Index vector = attends_on_quads(target) ? kVector / 2 : kVector;
  const auto suits = [&](Index features) { return features % vector == 0 && features <= 128; };
  if (!target.fuse || !suits(query[3]) || !suits(value[3])) return false;
  if (attends_on_quads(target)) return !sharings(query, value, device).empty();
  return target.precision == Precision::Fp16 && fragment && fragment.m == fragment.n && fragment.m == fragment.k &&
         fragment.m % kVector == 0 && device.subgroup_size >= fragment.m && !blockings(query, value, device).empty();
}

void lower(Lowering& lowering, const Node& node, const Attention& attention) {
  const View q = as_half_vectors(lowering, node.inputs[0]);
  const View k = as_half_vectors(lowering, node.inputs[1]);
  const View v = as_half_vectors(lowering, node.inputs[2]);
  // With each position's heads side by side, joining them afterwards is free.
  const View y = lowering.place(node.output, {0, 2, 1, 3});
  const auto [batch, heads, queries, keys] = std::array{q.shape[0], q.shape[1], q.shape[2], k.shape[2]};

  Choice choice{lowering.target(), format("attention {} {}", to_string(q.shape), to_string(v.shape))};
  auto [specialised, generic] = attends_on_quads(lowering.target())
                                    ? on_quads(q.shape, v.shape, lowering.target(), choice)
                                    : on_matrices(q.shape, v.shape, lowering.target(), choice);
  Launch& launch = specialised.launch;
  launch.bind("y", y, Access::Write).read("q", q).read("k", k).read("v", v).hold_alignments();
  launch.set("MASKED", node.inputs.size() > 3).set_float("SCALE", attention.scale);
  if (node.inputs.size() > 3)
    launch.read("mask", lowering.view(node.inputs[3]).broadcast({batch, heads, queries, keys}));
  launch.set("HEADS", heads).set("HEADS_PER_KEY", heads / k.shape[1]).set("QUERIES", queries).set("KEYS", keys);
  launch.set("DEPTH", q.shape[3]).set("WIDTH", v.shape[3]);
  Dispatch dispatch = launch.in_groups(batch * heads * divide_up(queries, specialised.group_queries));
  dispatch.generic = generic.launch.as_generic(batch * heads * divide_up(queries, generic.group_queries));
  dispatch.flops =
      2.0 * static_cast<double>(batch * heads * queries) * static_cast<double>(keys * (q.shape[3] + v.shape[3]));
  choice.record(dispatch);
  lowering.add(std::move(dispatch));
}

}  // namespace runner
