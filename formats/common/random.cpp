#include "formats/common/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "core/base/error.h"
#include "core/builder/idioms.h"

namespace runner {
namespace {

/// In [0, 1). The standard fixes the generator's bits, but not what its distributions make of them.
double next_fraction(std::mt19937_64& generator) {
  return static_cast<double>(generator() >> 11) * 0x1p-53;
}

}  // namespace

std::uint64_t RandomSource::next_stream(std::string_view layer) {
  const Digest name = Hasher().add(layer).finish();
  return Hasher().add(seed_, name, draws_[name]++).finish().low;
}

ValueId RandomSource::uniform(GraphBuilder& graph, std::string_view layer, const Shape& shape, float low, float high) {
  require(low <= high, "its range, from {} to {}, is empty", low, high);
  std::mt19937_64 generator(next_stream(layer));
  const double width = double{high} - low, last = std::nextafter(high, low);
  return generate(graph, {DType::Float32, shape},
                  [&](Index) { return std::min(low + width * next_fraction(generator), last); });
}

ValueId RandomSource::normal(GraphBuilder& graph, std::string_view layer, const Shape& shape, float mean,
                             float deviation) {
  std::mt19937_64 generator(next_stream(layer));
  return generate(graph, {DType::Float32, shape}, [&](Index) {
    // The Box-Muller transform.
    const double radius = std::sqrt(-2 * std::log1p(-next_fraction(generator)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * next_fraction(generator));
  });
}

}  // namespace runner
