#include "tasks/sound/samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"

namespace runner {
namespace {

/// Where a tensor keeps its samples.
struct SampleLayout {
  std::size_t time_axis = 0;
  Index channels = 1;
  bool interleaved = false;

  Index position(Index instant, Index channel, Index length) const {
    return interleaved ? instant * channels + channel : channel * length + instant;
  }
};

/// Time is the last axis that is open or longer than 2. One other axis may be 2, for stereo, and the rest are 1 or
/// open.
std::optional<SampleLayout> sample_layout(const Shape& shape) {
  const auto time = std::find_if(shape.rbegin(), shape.rend(), [](Index extent) { return extent < 0 || extent > 2; });
  if (time == shape.rend()) return std::nullopt;
  SampleLayout layout{.time_axis = static_cast<std::size_t>(shape.rend() - time - 1)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis == layout.time_axis || std::abs(shape[axis]) == 1) continue;
    if (shape[axis] != 2 || layout.channels == 2) return std::nullopt;
    layout.channels = 2;
    layout.interleaved = axis > layout.time_axis;
  }
  return layout;
}

std::int64_t output_rate(Index length, const SampleRates& rates, const std::optional<SoundExtent>& source) {
  if (rates.output > 0) return rates.output;
  if (!source) {
    if (rates.input > 0) return rates.input;
    fail(Fault::Usage, {"sample_rate", "; give {}"}, "nothing says at what rate the model's samples are to be played");
  }
  // Windows and strides add or drop a few samples. The closest common rates, 44.1 and 48 kHz, differ by far more.
  constexpr double kSlack = 0.04;
  if (std::abs(static_cast<double>(length) / static_cast<double>(source->length) - 1) <= kSlack) return source->rate;
  fail(Fault::Usage, {"output_sample_rate", "; give {}"},
       "the model gives {} samples for {}, so their rate may not be the input's {} Hz", length, source->length,
       source->rate);
}

}  // namespace

SoundInput to_samples(const Sound& sound, const ModelInput& input, const SampleRates& rates, const Listener& warn) {
  const std::optional<SampleLayout> layout = sample_layout(input.shape);
  if (!layout || is_integer(input.dtype)) {
    fail(Fault::BadInput, "this is a sound, and input '{}' takes {} {}, not one or two channels of samples", input.name,
         to_string(input.dtype), describe_shape(input.shape));
  }
  require(rates.input == 0 || rates.input == sound.rate,
          "the sound is at {0} Hz, and the model takes {1} Hz: resample it, as ffmpeg -i in.wav -ar {1} out.wav does",
          sound.rate, rates.input);
  if (rates.input == 0 && warn) {
    warn(
        format("nothing gives the model's sample rate, so sound at {} Hz goes in as it is; a sidecar's "
               "\"sample_rate\" would have that checked",
               sound.rate));
  }
  require(layout->channels == 1 || sound.channels <= 2, "the sound has {} channels, and input '{}' takes 2",
          sound.channels, input.name);

  Shape shape = input.shape;
  const Index length = shape[layout->time_axis] < 0 ? sound.length() : shape[layout->time_axis];
  if (sound.length() > length) {
    fail(Fault::BadInput, {"shapes", ", or give another length with {}"},
         "the sound has {} samples, and input '{}' takes {}: cut it", sound.length(), input.name, length);
  }
  if (sound.length() < length && warn)
    warn(format("input '{}' takes {} samples, so shorter sounds are padded with silence", input.name, length));
  shape[layout->time_axis] = length;
  std::ranges::replace(shape, -1, 1);

  const Tensor samples({DType::Float32, shape});
  const Index mixed = layout->channels == 1 ? sound.channels : 1;  // Channels of the sound in each of the tensor's.
  for (Index instant = 0; instant < sound.length(); ++instant) {
    for (Index channel = 0; channel < layout->channels; ++channel) {
      const float* first = &sound.samples[instant * sound.channels + channel % sound.channels];
      samples.floats()[layout->position(instant, channel, length)] =
          std::accumulate(first, first + mixed, 0.0F) / static_cast<float>(mixed);
    }
  }
  return {samples, {sound.rate, length}};
}

Sound to_sound(const NamedTensor& output, const SampleRates& rates, const std::optional<SoundExtent>& source) {
  const Tensor& tensor = output.tensor;
  const std::optional<SampleLayout> layout = sample_layout(tensor.shape());
  if (!layout || is_integer(tensor.dtype())) {
    fail(Fault::Usage, "a WAV holds one or two channels of samples, and output '{}' is {} {}", output.name,
         to_string(tensor.dtype()), to_string(tensor.shape()));
  }
  const Index length = tensor.shape()[layout->time_axis];
  Sound sound{output_rate(length, rates, source), layout->channels, std::vector<float>(tensor.size())};
  for (Index i = 0; i < tensor.size(); ++i)
    sound.samples[i] = tensor.floats()[layout->position(i / sound.channels, i % sound.channels, length)];
  return sound;
}

}  // namespace runner
