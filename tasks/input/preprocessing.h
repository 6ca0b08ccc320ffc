#pragma once

#include "runtime/batch/feed.h"
#include "tasks/input/sidecar.h"

namespace runner {

/// Everything that decides how a picture becomes one model input.
struct Preprocessing : PictureConversion {
  enum class Fit : std::uint8_t { Stretch, Crop, Letterbox, Pad, None } fit = Fit::Stretch;
  Pair size{-1, -1};  ///< Height and width. Where one is -1, it follows the picture.
  double crop_fraction = 1;
  Index multiple = 0;                ///< What an open side is rounded to. 0 if nobody said.
  Index min_side = 0, max_side = 0;  ///< Bounds on the open sides, or 0.
  bool size_is_default = false;      ///< Nobody asked for this size, or for a way to fit a picture to it.

  std::string origin;    ///< Who said so, for messages.
  bool guessed = false;  ///< Nobody said how to normalise.
};

/// Fails with `fault` if a value is unknown or out of range, or if two contradict each other.
void check_picture_settings(const PictureSettings& settings, Fault fault);

/// Whether an input has the shape of a picture: rank 4, with 1 or 3 channels.
bool takes_pictures(const ModelInput& input);
/// The height and width of such an input.
Pair picture_size(const ModelInput& input);

/// `shape_is_forced` says that the caller gave the input's shape, which then outranks every note.
Preprocessing choose_preprocessing(const ModelInput& input, bool shape_is_forced, std::span<const ModelNotes> notes);

/// The settings that would ask for it, as names and values.
std::vector<std::pair<std::string, std::string>> settings_of(const Preprocessing& preprocessing);

}  // namespace runner
