#include "tasks/draw/draw.h"

#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_easy_font.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/error.h"

namespace runner {
namespace {

using Color = std::array<std::uint8_t, 3>;
constexpr Color kBlack{0, 0, 0}, kWhite{255, 255, 255};

/// Steps of the golden ratio around the colour wheel keep neighbouring classes apart.
Color class_color(Index index) {
  const double hue = std::fmod(static_cast<double>(index) * 0.618034, 1) * 6;
  const auto channel = [&](double offset) {
    const double position = std::fmod(offset + hue, 6);
    return static_cast<std::uint8_t>(255 - 215 * std::clamp(std::min(position, 4 - position), 0.0, 1.0));
  };
  return {channel(5), channel(3), channel(1)};
}

/// The font has only ASCII, so a label in another script is drawn as its class number.
std::string drawable_label(Index index, std::span<const std::string> labels) {
  const auto is_drawable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (index >= std::ssize(labels) || !std::ranges::all_of(labels[index], is_drawable)) return format("class {}", index);
  return labels[index].substr(0, std::min<std::size_t>(labels[index].find(','), 40));
}

class Canvas {
 public:
  explicit Canvas(Picture picture)
      : picture_(std::move(picture)),
        unit_(std::max(std::min(picture_.width, picture_.height) < 200 ? 1 : 2,
                       std::max(picture_.width, picture_.height) / 500)) {
    picture_.alpha.clear();
  }
  Picture finish() { return std::move(picture_); }

  void tint(const Mask& mask) {
    std::int32_t current = 0;
    Color color = class_color(current);
    for (std::size_t i = 0; i < mask.classes.size(); ++i) {
      if (mask.classes[i] < (mask.zero_is_background ? 1 : 0)) continue;
      if (mask.classes[i] != current) color = class_color(current = mask.classes[i]);
      for (std::size_t c = 0; c < 3; ++c) picture_.pixels[3 * i + c] = (picture_.pixels[3 * i + c] + color[c]) / 2;
    }
  }

  void outline(const Detection& detection) {
    const auto edge = [&](int side) { return static_cast<int>(std::lround(detection.box[side])); };
    const int left = edge(0), top = edge(1), right = edge(2), bottom = edge(3);
    const Color color = class_color(detection.index);
    fill(left, top, right, top + unit_, color);
    fill(left, bottom - unit_, right, bottom, color);
    fill(left, top, left + unit_, bottom, color);
    fill(right - unit_, top, right, bottom, color);
  }

  int caption_height() const { return 12 * unit_; }

  /// Text on its class's colour, moved if need be to stay inside the picture.
  void caption(int left, int top, std::string text, Index index) {
    const int width = (stb_easy_font_width(text.data()) + 4) * unit_;
    left = std::max(0, std::min(left, picture_.width - width));
    top = std::max(0, top);
    const Color paper = class_color(index);
    const Color ink = 299 * paper[0] + 587 * paper[1] + 114 * paper[2] > 140'000 ? kBlack : kWhite;
    fill(left, top, left + width, top + caption_height(), paper);

    struct Corner {
      float x, y, unused[2];
    };
    constexpr std::size_t kCornersPerLetter = 64;
    std::vector<Corner> corners(text.size() * kCornersPerLetter);
    const int strokes = stb_easy_font_print(2, 2, text.data(), nullptr, corners.data(),
                                            static_cast<int>(corners.size() * sizeof(Corner)));
    const auto place = [&](int origin, float offset) { return origin + static_cast<int>(offset) * unit_; };
    for (int i = 0; i < strokes; ++i) {
      const Corner &from = corners[4 * i], &to = corners[4 * i + 2];
      fill(place(left, from.x), place(top, from.y), place(left, to.x), place(top, to.y), ink);
    }
  }

 private:
  void fill(int left, int top, int right, int bottom, Color color) {
    for (Index y = std::max(top, 0); y < std::min(bottom, picture_.height); ++y) {
      for (Index x = std::max(left, 0); x < std::min(right, picture_.width); ++x) {
        std::ranges::copy(color, &picture_.pixels[3 * (y * picture_.width + x)]);
      }
    }
  }

  Picture picture_;
  int unit_;  ///< The width of a line, and of a letter's stroke.
};

}  // namespace

Picture draw_answer(const Picture& picture, const Answer& answer, std::span<const std::string> labels) {
  Canvas canvas(to_rgb(upright(picture)));
  const auto scored = [&](Index index, float score) {
    return format("{} {:.2f}", drawable_label(index, labels), score);
  };
  int legend_rows = 0;
  const auto add_to_legend = [&](const std::string& text, Index index) {
    canvas.caption(0, legend_rows++ * canvas.caption_height(), text, index);
  };

  if (answer.mask) canvas.tint(*answer.mask);
  if (answer.detections) {
    for (const Detection& detection : *answer.detections) canvas.outline(detection);
    // The best is drawn last, so that nothing covers it.
    for (auto detection = answer.detections->rbegin(); detection != answer.detections->rend(); ++detection) {
      canvas.caption(static_cast<int>(std::lround(detection->box[0])),
                     static_cast<int>(std::lround(detection->box[1])) - canvas.caption_height(),
                     scored(detection->index, detection->score), detection->index);
    }
  } else if (answer.mask) {
    for (const std::int32_t index : std::set(answer.mask->classes.begin(), answer.mask->classes.end())) {
      if (index > 0) add_to_legend(drawable_label(index, labels), index);
    }
  } else if (answer.top) {
    for (const auto& [index, score] : *answer.top) add_to_legend(scored(index, score), index);
  }
  return canvas.finish();
}

Picture plain_mask(const Mask& mask) {
  Picture picture = Picture::blank(mask.width, mask.height, 1);
  for (std::size_t i = 0; i < mask.classes.size(); ++i) {
    const std::int32_t level = std::max(0, mask.classes[i] + (mask.zero_is_background ? 0 : 1));
    require(level <= 255, "class {} doesn't fit a mask of 8 bits", mask.classes[i]);
    picture.pixels[i] = level;
  }
  return picture;
}

}  // namespace runner
