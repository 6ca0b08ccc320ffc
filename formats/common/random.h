#pragma once

#include <map>

#include "core/base/hash.h"
#include "core/builder/builder.h"

namespace runner {

/// The random numbers of one trace. They are constants of its graph, so every device and every run sees the same ones.
///
/// A draw depends only on the seed, the layer's name, and how often that layer has drawn before, as in a loop. Asking
/// for other outputs, which leaves some layers out, therefore changes no number.
class RandomSource {
 public:
  explicit RandomSource(std::uint64_t seed) : seed_(seed) {}

  /// Floats in [low, high).
  ValueId uniform(GraphBuilder& graph, std::string_view layer, const Shape& shape, float low, float high);
  ValueId normal(GraphBuilder& graph, std::string_view layer, const Shape& shape, float mean, float deviation);

 private:
  std::uint64_t next_stream(std::string_view layer);

  std::uint64_t seed_;
  std::map<Digest, Index> draws_;  ///< By the layer's name.
};

}  // namespace runner
