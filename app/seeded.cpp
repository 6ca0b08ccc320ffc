#include "app/seeded.h"

#include <algorithm>
#include <random>

#include "app/input/sample.h"
#include "app/log.h"
#include "runtime/base/error.h"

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

std::vector<Tensor> given_or_seeded_inputs(const Model& model, const Options& options, const std::string& path,
                                           Engine& engine) {
  if (!path.empty() || !options.tensors.files.empty()) return load_inputs(model, options, path, engine);
  std::vector<Tensor> inputs;
  for (TensorType type : input_types(model, options)) {
    const std::string& name = model.summary().inputs[inputs.size()].name;
    if (!type.shape.empty() && type.shape.front() < 0) type.shape.front() = 1;
    if (std::ranges::count(type.shape, -1) > 0) {
      fail(Fault::Usage, "input '{}' is {}, so give an input file or --shape", name, describe_shape(type.shape));
    }
    const Index largest = engine.target().device.max_binding_bytes;
    require(4 * element_count(type.shape) <= largest, "input '{}' is {}, and the device can bind at most {} bytes",
            name, to_string(type.shape), largest);
    log_note("input '{}': {} {}, random from seed {}", name, to_string(type.dtype), to_string(type.shape),
             options.seed);
    inputs.push_back(seeded_tensor(type, static_cast<std::uint64_t>(options.seed) + (inputs.size() << 32)));
  }
  return inputs;
}

}  // namespace runner
