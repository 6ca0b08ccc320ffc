#pragma once

#include "core/model/model.h"
#include "tasks/files/npy.h"
#include "tasks/sound/wav.h"

// Between sounds and the tensors of models that take or give samples.
namespace runner {

/// In hertz. Zero where nothing says.
struct SampleRates {
  std::int64_t input = 0;   ///< The model's own.
  std::int64_t output = 0;  ///< Only needed if it differs.
};

/// What is kept of a sound that went into a model.
struct SoundExtent {
  std::int64_t rate = 0;
  std::int64_t length = 0;  ///< Of the tensor, in samples of one channel.
};

struct SoundInput {
  Tensor samples;
  SoundExtent extent;
};

/// Mixes the channels to as many as the input has, and pads a sound that is too short. It never resamples: a rate that
/// differs from the model's is an error, and one that can't be checked gets a warning.
SoundInput to_samples(const Sound& sound, const ModelInput& input, const SampleRates& rates, const Listener& warn);

/// Fails with `Fault::Usage` if the tensor isn't one or two channels of samples, or if nothing tells their rate.
Sound to_sound(const NamedTensor& output, const SampleRates& rates, const std::optional<SoundExtent>& source);

}  // namespace runner
