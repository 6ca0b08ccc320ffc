#include "ops/profiles/ways.h"

#include <algorithm>

#include "core/base/format.h"
#include "ops/lowering/quads.h"

namespace runner {
namespace {

/// Fastest first, as far as we have measured.
enum class Products : std::uint8_t { OnQuads, OnMatrices, Plain };
constexpr std::string_view kProductNames[] = {"quads", "matrices", "no matrices"};

bool can_have(Products products, int subgroup_size, const Capabilities& offered) {
  if (products == Products::OnQuads) return offered.half_quads != Quads::None && subgroup_size == quads::kLanes;
  return products == Products::Plain || offered.half_matrix || offered.int8_matrix;
}

Capabilities narrowed(Capabilities device, Products products, int subgroup_size, const SubgroupRange& subgroups) {
  device.subgroup_size = subgroup_size;
  device.max_threads =
      static_cast<int>(std::min<Index>(device.max_threads, subgroup_size * subgroups.most_in_a_workgroup));
  if (products != Products::OnQuads) device.half_quads = Quads::None;
  if (products == Products::Plain) device.half_matrix = device.int8_matrix = device.bfloat_matrix = {};
  return device;
}

}  // namespace

Ways ways_to_use(const Capabilities& offered, const SubgroupRange& subgroups) {
  if (subgroups.least == 0) return {offered, {}};
  const int usual_size = std::clamp(offered.family.subgroup_size, subgroups.least, subgroups.most);
  const bool trusts_matrices = offered.family.matrices == GpuFamily::Matrices::Real;
  Ways ways;
  for (const Products products : {Products::OnQuads, Products::OnMatrices, Products::Plain}) {
    for (int size = subgroups.least; size <= subgroups.most; size *= 2) {
      if (!can_have(products, size, offered)) continue;
      const Capabilities device = narrowed(offered, products, size, subgroups);
      if (ways.usual.subgroup_size == 0 && size == usual_size && (trusts_matrices || products == Products::Plain)) {
        ways.usual = device;
      } else {
        ways.others.push_back(
            {format("{} in subgroups of {}", kProductNames[static_cast<int>(products)], size), device});
      }
    }
  }
  return ways;
}

}  // namespace runner
