#pragma once

#include "ops/plan/target.h"

namespace runner {

/// How subgroups share the work of attention on quads. `query` and `value` are the operands' shapes.
struct Sharing {
  Index query_blocks = 1, key_blocks = 1;  ///< Of a subgroup's step.
  Index owners = 1, split = 1;             ///< Subgroups that divide the queries, and the keys.
  bool staged = false;                     ///< For attention_staged.comp, and not attention_quads.comp.

  Index threads() const;
  std::string name() const;
  Index registers(const Shape& query, const Shape& value) const;
  /// Unless it is staged: how many of a lane's rows fit in shared memory, where the subgroups that divide the keys
  /// meet.
  Index met_rows(const Shape& value, const Capabilities& device) const;
  bool fits_workgroup(const Shape& query, const Shape& value, const Capabilities& device) const;
};

/// The ways that fit the device, best first.
std::vector<Sharing> sharings(const Shape& query, const Shape& value, const Capabilities& device);

}  // namespace runner
