#pragma once

#include "ops/lowering/lowering.h"

namespace runner {

/// Whether every finite value survives rounding to fp16.
bool fits_half(const Constant& constant);

/// Packs a view of a constant, on the host, into the order that a kernel reads. The last three axes make a line, in
/// which the last axis takes `span` elements. Lines start on 16 bytes, and all padding is zero.
View pack_weights(Lowering& lowering, const View& source, Storage storage, Index span);

}  // namespace runner
