#pragma once

#include <filesystem>

#include "tasks/heads/answer.h"

namespace runner {

struct DrawSettings {
  std::span<const std::string> labels;
  /// A mask is its class numbers, and a matte or a depth map its grey levels, without the input.
  bool plain = false;
  std::vector<std::filesystem::path> font_folders{"/usr/share/fonts", "/usr/local/share/fonts"};
  Listener warn;
};

/// An answer as a picture: drawn on the upright input, cut out of it, or in its place. The answer's settings must have
/// had `wants_picture`.
Picture picture_of(const Inference& inference, const Answer& answer, const DrawSettings& settings);

}  // namespace runner
