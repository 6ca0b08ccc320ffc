#include "ops/lowering/primitives.h"
#include "runtime/base/error.h"
#include "runtime/graph/describe.h"

namespace runner {

void lower_general(Lowering& /*lowering*/, const Node& node) {
  fail(Fault::Unsupported, "no kernel for {}", primitive_name(node.op));
}

bool general_takes_epilogue(const Op& /*op*/) { return false; }

}  // namespace runner
