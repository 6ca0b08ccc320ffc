#pragma once

#include <optional>
#include <string>
#include <vector>

namespace runner {

/// How a picture becomes a tensor, as a caller, a sidecar or a preset says it. What is empty is left to the next of
/// them.
struct PictureSettings {
  std::string preset, size, fit, filter, color;
  std::optional<double> crop_fraction, border;
  std::vector<double> mean, deviation, pixel_mean, pixel_scale;
  std::optional<double> multiple, min_side, max_side;  ///< For sides that follow the picture.
};

}  // namespace runner
