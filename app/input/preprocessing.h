#pragma once

#include "app/input/sidecar.h"
#include "runtime/base/error.h"

namespace runner {

/// Everything that decides how a picture becomes one model input.
struct Preprocessing {
  enum class Fit : std::uint8_t { Stretch, Crop, Letterbox, None } fit = Fit::Stretch;
  Pair size{-1, -1};  ///< Height and width. Where one is -1, it follows the picture.
  double crop_fraction = 1;
  Resample resample;
  std::vector<float> mean, scale;  ///< (grey level - mean) * scale, for each of the model's channels.
  bool channels_last = false;
  DType dtype = DType::Float32;

  std::string origin;    ///< Who said so, for messages.
  bool guessed = false;  ///< Nobody said how to normalise.

  Index channels() const { return std::ssize(mean); }
  /// Of the model's input, for one picture.
  Shape shape(Pair input_size) const;
};

/// Fails with `fault` if a value is unknown or out of range, or if two contradict each other.
void check_image_flags(const ImageFlags& flags, Fault fault);

/// Whether an input has the shape of a picture: rank 4, with 1 or 3 channels.
bool takes_pictures(const ModelInput& input);
/// The height and width of such an input.
Pair picture_size(const ModelInput& input);

/// `shape_is_forced` says that `--shape` gave the input's shape, which then outranks every note.
Preprocessing choose_preprocessing(const ModelInput& input, bool shape_is_forced, std::span<const ModelNotes> notes);

/// As the flags that would ask for it.
std::string to_string(const Preprocessing& preprocessing);

}  // namespace runner
