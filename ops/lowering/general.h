#pragma once

#include "ops/lowering/lowering.h"

// The primitives that general.cpp routes.
namespace runner {

// lines.cpp
void lower(Lowering& lowering, const Node& node, const Reduce& reduce);
void lower(Lowering& lowering, const Node& node, const ArgReduce& arg_reduce);
void lower(Lowering& lowering, const Node& node, const Softmax& softmax);
void lower(Lowering& lowering, const Node& node, const Normalize& normalize);
// indexing.cpp
void lower(Lowering& lowering, const Node& node, const CumSum& cumsum);
void lower(Lowering& lowering, const Node& node, const TopK& top_k);
void lower(Lowering& lowering, const Node& node, const Gather& gather);
void lower(Lowering& lowering, const Node& node, const Scatter& scatter);
// sampling.cpp
void lower(Lowering& lowering, const Node& node, const Resize& resize);
void lower(Lowering& lowering, const Node& node, const GridSample& sample);
void lower(Lowering& lowering, const Node& node, const RoiAlign& align);
void lower(Lowering& lowering, const Node& node, const RoiPool& pool);
void lower(Lowering& lowering, const Node& node, const Resample& resample);

/// The values of shaders/common/combine.glsl.
enum Combine : std::uint8_t { kSum, kProduct, kLargest, kSmallest };

/// Completes a launch of shaders/common/extents.glsl, with one thread for each unit of `extents`.
Dispatch over_units(Launch& launch, Shape extents, int lanes);

}  // namespace runner
