#include "ops/lowering/attention/sharing.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/gemm/occupancy.h"
#include "ops/lowering/quads.h"

namespace runner {
namespace {

using quads::kFragment;

Index feature_blocks(const Shape& operand) {
  return divide_up(operand[3], kFragment);
}

/// `blocks_each` is the blocks of queries that a multiprocessor gets.
std::vector<Sharing> direct_sharings(Index blocks_each) {
  // From the most subgroups, which a small problem needs to fill the GPU, to those that share their loads.
  std::vector<Sharing> ways{{1, 4, 1, 4}, {1, 2, 1, 4}, {1, 1, 1, 4}, {1, 2, 1, 2}, {1, 2, 2, 1},
                            {2, 1, 2, 1}, {2, 1, 4, 1}, {2, 2, 2, 1}, {1, 1, 4, 1}};
  if (blocks_each > 4) std::ranges::rotate(ways, ways.begin() + (blocks_each > 12 ? 5 : 3));
  return ways;
}

std::vector<Sharing> staged_sharings(Index blocks_each, Index query_blocks, const Shape& value) {
  std::vector<Sharing> ways{{1, 2, 4, 1}, {1, 2, 8, 1}, {2, 2, 4, 1}, {2, 1, 4, 1}, {1, 4, 4, 1}, {1, 2, 2, 2}};
  // Many queries share their keys more widely. Narrow heads leave a subgroup the registers for two blocks of them.
  if (query_blocks >= 16) std::swap(ways[0], ways[feature_blocks(value) <= 3 ? 2 : 1]);
  // One workgroup to a multiprocessor loads the keys least often, and dividing them gives it subgroups enough.
  if (blocks_each <= 6 && query_blocks >= 2 * blocks_each) ways.insert(ways.begin(), {1, 2, blocks_each, 2});
  for (Sharing& way : ways) way.staged = true;
  return ways;
}

}  // namespace

Index Sharing::threads() const {
  return owners * split * quads::kLanes;
}

std::string Sharing::name() const {
  return format("{}x{}/{}x{}{}", query_blocks * kFragment, key_blocks * kFragment, owners, split, staged ? "s" : "");
}

Index Sharing::registers(const Shape& query, const Shape& value) const {
  const Index rows = 2 * query_blocks, scores = rows * key_blocks * 4;
  if (staged) {
    const Index vectors = 2 * (feature_blocks(query) + feature_blocks(value));
    return 30 + rows * (2 * feature_blocks(query) + 4 * feature_blocks(value)) + scores +
           4 * divide_up(split * key_blocks * kFragment * vectors, threads());
  }
  return 30 + (rows + 2 * key_blocks) * divide_up(query[3], 32) * 4 +
         (rows + key_blocks) * divide_up(value[3], 64) * 16 + scores;
}

Index Sharing::met_rows(const Shape& value, const Capabilities& device) const {
  Index rows = 2 * query_blocks;
  while (split > 1 && threads() * rows * (round_up(value[3], 64) + 2) > quads::free_shared_bytes(device, threads()))
    rows /= 2;
  return rows;
}

bool Sharing::fits_workgroup(const Shape& query, const Shape& value, const Capabilities& device) const {
  if (threads() > device.max_threads) return false;
  if (!staged) return met_rows(value, device) > 0;
  const Index slabs = 2 * split * key_blocks * kFragment * (2 * (feature_blocks(query) + feature_blocks(value)) + 1);
  const Index meeting = (split - 1) * owners * quads::kLanes * 2 * (feature_blocks(value) + 1);
  return 16 * std::max(slabs, meeting) <= quads::free_shared_bytes(device, threads());
}

std::vector<Sharing> sharings(const Shape& query, const Shape& value, const Capabilities& device) {
  const Index query_blocks = divide_up(query[2], kFragment);
  const Index blocks_each = divide_up(query[0] * query[1] * query_blocks, device.compute_units);
  std::vector<Sharing> ways = direct_sharings(blocks_each);
  if (query[3] % 8 == 0 && value[3] % 8 == 0 && query_blocks > 1) {
    const std::vector<Sharing> staged = staged_sharings(blocks_each, query_blocks, value);
    ways.insert(blocks_each >= 3 ? ways.begin() : ways.end(), staged.begin(), staged.end());
  }
  std::erase_if(ways, [&](const Sharing& way) {
    const bool has_idlers =
        (way.split - 1) * way.key_blocks * kFragment >= value[2] || (way.query_blocks > 1 && query[2] <= kFragment);
    return has_idlers || way.registers(query, value) > most_registers(way.threads(), device) ||
           !way.fits_workgroup(query, value, device);
  });
  return ways;
}

}  // namespace runner
