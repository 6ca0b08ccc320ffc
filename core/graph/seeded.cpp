#include "core/graph/seeded.h"

#include <random>

namespace runner {

Tensor seeded_tensor(const TensorType& type, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  const Tensor tensor(type);
  for (Index i = 0; i < tensor.size(); ++i) {
    const auto bits = static_cast<std::int32_t>(generator() >> 40);
    switch (type.dtype) {
      case DType::Float32: tensor.floats()[i] = static_cast<float>(bits) * 0x1p-23F - 1; break;
      case DType::Int32: tensor.ints()[i] = bits % 2; break;
      case DType::Int8: tensor.ints()[i] = bits % 256 - 128; break;
      case DType::UInt8: tensor.ints()[i] = bits % 256; break;
    }
  }
  return tensor;
}

}  // namespace runner
