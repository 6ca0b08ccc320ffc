// Ops on 8-bit tensors.
#include "runtime/model/operators.h"

namespace runner::importer {

/// Running an annotated graph in floats is valid.
bool import_annotated(Layer& /*layer*/) {
  return false;
}

Family int8_family() {
  return {"8-bit tensors", {}};
}

}  // namespace runner::importer
