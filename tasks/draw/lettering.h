#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "tasks/image/picture.h"

namespace runner {

/// The height of a line of text, in strokes.
inline constexpr int kLineHeight = 12;

/// A line of UTF-8 as grey levels, with white for ink, and strokes of `unit` pixels. ASCII has a font built in. Other
/// letters come from the first font in the folders that has them, and there is no picture if none does.
std::optional<Picture> letter(const std::string& text, int unit, std::span<const std::filesystem::path> font_folders);

}  // namespace runner
