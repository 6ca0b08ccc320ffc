#include "tasks/draw/draw.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/base/error.h"
#include "tasks/draw/lettering.h"
#include "tasks/heads/heads.h"

namespace runner {
namespace {

using Color = std::array<std::uint8_t, 3>;
constexpr Color kBlack{0, 0, 0}, kWhite{255, 255, 255};

/// Between COCO's 17 keypoints: the face, the arms, the trunk and the legs.
constexpr std::array<std::array<int, 2>, 16> kLimbs{{{0, 1},
                                                     {0, 2},
                                                     {1, 3},
                                                     {2, 4},
                                                     {5, 7},
                                                     {7, 9},
                                                     {6, 8},
                                                     {8, 10},
                                                     {5, 6},
                                                     {5, 11},
                                                     {6, 12},
                                                     {11, 12},
                                                     {11, 13},
                                                     {13, 15},
                                                     {12, 14},
                                                     {14, 16}}};
constexpr std::size_t kBodyKeypoints = 17;

/// Steps of the golden ratio around the colour wheel keep neighbouring classes apart.
Color class_color(Index index) {
  const double hue = std::fmod(static_cast<double>(index) * 0.618034, 1) * 6;
  const auto channel = [&](double offset) {
    const double position = std::fmod(offset + hue, 6);
    return static_cast<std::uint8_t>(255 - 215 * std::clamp(std::min(position, 4 - position), 0.0, 1.0));
  };
  return {channel(5), channel(3), channel(1)};
}

/// At most this many letters of UTF-8, with spaces for control characters.
std::string shortened(std::string text, int letters) {
  const auto is_past_end = [&](char byte) { return (byte & 0xC0) != 0x80 && --letters < 0; };
  text.erase(std::ranges::find_if(text, is_past_end), text.end());
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return text;
}

class Canvas {
 public:
  Canvas(Picture picture, const DrawSettings& settings)
      : picture_(std::move(picture)),
        settings_(settings),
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

  void add_detections(std::span<const Detection> detections) {
    for (const Detection& detection : detections) {
      if (detection.angle) {
        outline(corners_of(detection), class_color(detection.index));
      } else {
        outline(detection.box, class_color(detection.index));
      }
      add_keypoints(detection);
    }
    // The best is drawn last, so that nothing covers it.
    for (const Detection& detection : std::views::reverse(detections)) {
      const Box bounds = bounds_of(corners_of(detection));
      const Picture ink = letter_class(detection.index, format(" {:.2f}", detection.score));
      caption({bounds[0], bounds[1] - ink.height}, ink, class_color(detection.index));
    }
  }

  void add_lines(std::span<const TextLine> lines) {
    const Color color = class_color(1);
    for (const TextLine& line : lines) outline(line.corners, color);
    for (const TextLine& line : lines) {
      // No higher than the line itself, so that a dense page stays legible.
      const int unit =
          std::clamp(static_cast<int>(distance(line.corners[0], line.corners[3])) / (2 * kLineHeight), 1, unit_);
      if (const std::optional<Picture> ink = line.text ? lettered(shortened(*line.text, 200), unit) : std::nullopt)
        caption({line.corners[0].x, line.corners[0].y - ink->height}, *ink, color);
    }
  }

  void add_to_legend(Index index, const std::string& suffix) {
    caption({0, static_cast<float>(legend_rows_++ * kLineHeight * unit_)}, letter_class(index, suffix),
            class_color(index));
  }

 private:
  static Quad corners_of(const Detection& found) { return TurnedBox::of(found.box, found.angle.value_or(0)).corners(); }

  std::optional<Picture> lettered(const std::string& text, int unit) const {
    std::optional<Picture> ink = letter(text, unit, settings_.font_folders);
    if (!ink && settings_.warn)
      settings_.warn("some text is not drawn, since no installed font has all of its letters");
    return ink;
  }

  /// A class that has no label that can be drawn is known by its number.
  Picture letter_class(Index index, const std::string& suffix) const {
    if (index < std::ssize(settings_.labels)) {
      const std::string& label = settings_.labels[index];
      if (auto ink = lettered(shortened(label.substr(0, label.find(',')), 40) + suffix, unit_)) return std::move(*ink);
    }
    return *lettered(format("class {}{}", index, suffix), unit_);
  }

  /// It is moved if need be, to stay inside the picture.
  void caption(Point corner, const Picture& ink, Color paper) {
    const Index left = std::max<Index>(0, std::min<Index>(pixel_of(corner.x), picture_.width - ink.width));
    const Index top = std::max<Index>(0, pixel_of(corner.y));
    const Color pen = 299 * paper[0] + 587 * paper[1] + 114 * paper[2] > 140'000 ? kBlack : kWhite;
    for (Index y = 0; y < std::min<Index>(ink.height, picture_.height - top); ++y) {
      for (Index x = 0; x < std::min<Index>(ink.width, picture_.width - left); ++x) {
        const int level = ink.pixels[y * ink.width + x];
        for (Index c = 0; c < 3; ++c)
          picture_.pixels[3 * ((top + y) * picture_.width + left + x) + c] =
              (pen[c] * level + paper[c] * (255 - level)) / 255;
      }
    }
  }

  void outline(const Box& box, Color color) {
    const Index left = pixel_of(box[0]), top = pixel_of(box[1]), right = pixel_of(box[2]), bottom = pixel_of(box[3]);
    fill(left, top, right, top + unit_, color);
    fill(left, bottom - unit_, right, bottom, color);
    fill(left, top, left + unit_, bottom, color);
    fill(right - unit_, top, right, bottom, color);
  }

  void outline(const Quad& corners, Color color) {
    for (std::size_t i = 0; i < corners.size(); ++i) stroke(corners[i], corners[(i + 1) % corners.size()], color);
  }

  void add_keypoints(const Detection& detection) {
    const std::vector<Keypoint>& points = detection.keypoints;
    const auto is_seen = [&](std::size_t k) { return points[k].score.value_or(1) >= 0.5F; };
    for (const auto& [from, to] : kLimbs) {
      if (points.size() == kBodyKeypoints && is_seen(from) && is_seen(to))
        stroke(points[from].place, points[to].place, class_color(detection.index + 1));
    }
    for (std::size_t k = 0; k < points.size(); ++k) {
      if (is_seen(k)) dot(points[k].place, 2 * unit_ + 1, class_color(detection.index + 2));
    }
  }

  void stroke(Point from, Point to, Color color) {
    // A corner may lie far outside, and the bound keeps that from taking long.
    const Index steps =
        std::min<Index>(pixel_of(distance(from, to)) + 1, 4 * (Index{picture_.width} + picture_.height));
    for (Index i = 0; i <= steps; ++i) {
      const float along = static_cast<float>(i) / steps;
      dot({std::lerp(from.x, to.x, along), std::lerp(from.y, to.y, along)}, unit_, color);
    }
  }

  void dot(Point centre, int side, Color color) {
    const Index left = pixel_of(centre.x - side / 2.0F), top = pixel_of(centre.y - side / 2.0F);
    fill(left, top, left + side, top + side, color);
  }

  void fill(Index left, Index top, Index right, Index bottom, Color color) {
    for (Index y = std::max<Index>(top, 0); y < std::min<Index>(bottom, picture_.height); ++y) {
      for (Index x = std::max<Index>(left, 0); x < std::min<Index>(right, picture_.width); ++x)
        std::ranges::copy(color, &picture_.pixels[3 * (y * picture_.width + x)]);
    }
  }

  static Index pixel_of(float coordinate) {
    return std::abs(coordinate) < 1e9F ? std::lround(coordinate) : 1'000'000'000;
  }

  Picture picture_;
  const DrawSettings& settings_;
  int unit_;  ///< The width of a line, and of a letter's stroke.
  int legend_rows_ = 0;
};

Picture draw_on(const Picture& picture, const Answer& answer, const DrawSettings& settings) {
  Canvas canvas(to_rgb(upright(picture)), settings);
  if (answer.mask) canvas.tint(*answer.mask);
  if (answer.detections) {
    canvas.add_detections(*answer.detections);
  } else if (answer.lines) {
    canvas.add_lines(*answer.lines);
  } else if (answer.mask) {
    std::vector<Prediction> shares = shares_of(*answer.mask);
    std::ranges::sort(shares, {}, &Prediction::index);
    for (const Prediction& share : shares) {
      if (share.index > 0) canvas.add_to_legend(share.index, "");
    }
  } else if (answer.top) {
    for (const auto& [index, score] : *answer.top) canvas.add_to_legend(index, format(" {:.2f}", score));
  }
  return canvas.finish();
}

/// Class numbers as grey levels. Instances count from 1, since 0 is then a class.
Picture plain_mask(const Mask& mask) {
  Picture picture = Picture::blank(mask.width, mask.height, 1);
  for (std::size_t i = 0; i < mask.classes.size(); ++i) {
    const std::int32_t level = std::max(0, mask.classes[i] + (mask.zero_is_background ? 0 : 1));
    require(level <= 255, "class {} doesn't fit a mask of 8 bits", mask.classes[i]);
    picture.pixels[i] = level;
  }
  return picture;
}

Picture grey_levels(const ValueMap& map, float black, float white) {
  Picture picture = Picture::blank(map.width, map.height, 1);
  const float scale = white > black ? 255 / (white - black) : 0;
  std::ranges::transform(map.values, picture.pixels.begin(),
                         [&](float value) { return to_level((value - black) * scale); });
  return picture;
}

Picture with_matte(const Picture& input, const ValueMap& matte) {
  Picture picture = upright(input);
  std::vector<std::uint8_t> alpha = grey_levels(matte, 0, 1).pixels;
  for (std::size_t i = 0; i < picture.alpha.size(); ++i) alpha[i] = (alpha[i] * picture.alpha[i] + 127) / 255;
  picture.alpha = std::move(alpha);
  return picture;
}

/// From dark to light, through violet and orange. A hundredth at either end is left out of the range, since a few
/// outliers, as in a sky, would leave the rest in one colour.
Picture colour_scale(const ValueMap& map) {
  constexpr std::array<Color, 5> kStops{{{5, 5, 30}, {80, 20, 125}, {185, 55, 110}, {250, 140, 70}, {255, 250, 190}}};
  std::vector<float> known;
  std::ranges::copy_if(map.values, std::back_inserter(known), [](float value) { return std::isfinite(value); });
  if (known.empty()) known = {0};
  const auto ranked = [&](std::size_t place) {
    std::nth_element(known.begin(), known.begin() + place, known.end());
    return known[place];
  };
  const float least = ranked(known.size() / 100), most = ranked(known.size() - 1 - known.size() / 100);
  const Picture levels = grey_levels(map, least, most);
  Picture picture = Picture::blank(map.width, map.height, 3);
  for (std::size_t i = 0; i < levels.pixels.size(); ++i) {
    const int stop = levels.pixels[i] / 64, along = levels.pixels[i] % 64;
    for (std::size_t c = 0; c < 3; ++c)
      picture.pixels[3 * i + c] = (kStops[stop][c] * (64 - along) + kStops[stop + 1][c] * along) / 64;
  }
  return picture;
}

}  // namespace

Picture picture_of(const Inference& inference, const Answer& answer, const DrawSettings& settings) {
  if (answer.picture) return *answer.picture;
  if (answer.depth && !settings.plain) return colour_scale(*answer.depth);
  if (answer.depth) {
    const ValueSummary range = summary_of(*answer.depth);
    return grey_levels(*answer.depth, range.least, range.most);
  }
  const bool stands_alone = settings.plain || !inference.picture;
  if (answer.matte)
    return stands_alone ? grey_levels(*answer.matte, 0, 1) : with_matte(*inference.picture, *answer.matte);
  if (answer.mask && stands_alone) return plain_mask(*answer.mask);
  if (!inference.picture) fail(Fault::Usage, "there is no picture to draw on, since the input is a tensor");
  return draw_on(*inference.picture, answer, settings);
}

}  // namespace runner
