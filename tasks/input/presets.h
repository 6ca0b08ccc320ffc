#pragma once

#include "tasks/heads/head_settings.h"
#include "tasks/input/picture_settings.h"

namespace runner {

/// What the publisher of a family of models does before and after them. It is all that the runner knows of a family.
struct Preset {
  PictureSettings image;
  std::string task;  ///< Empty if it suits several.
  HeadNotes head;
};

const std::map<std::string, Preset>& presets();
std::vector<std::string> preset_names();

}  // namespace runner
