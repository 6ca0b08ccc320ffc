// From the boxes of a text detector to the pictures that a recogniser reads, as PaddleOCR does it.
#include <algorithm>

#include "tasks/heads/heads.h"

namespace runner {
namespace {

/// A line that is this much higher than wide runs downwards.
constexpr float kUprightRatio = 1.5F;
/// A line that is read with less confidence is seldom text.
constexpr float kLeastTextScore = 0.5F;

/// The four pixels around a position along one axis, with the weights of OpenCV's cubic.
struct CubicTaps {
  CubicTaps(float position, Index extent) {
    constexpr float kSharpness = -0.75F;
    const float floor = std::floor(position);
    for (int i = 0; i < 4; ++i) {
      const float x = std::abs(floor + i - 1 - position);
      places[i] = std::clamp<Index>(static_cast<Index>(floor) + i - 1, 0, extent - 1);
      weights[i] =
          x <= 1 ? ((kSharpness + 2) * x - (kSharpness + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * kSharpness;
    }
  }
  std::array<Index, 4> places{};
  std::array<float, 4> weights{};
};

Picture straighten(const Picture& page, Quad corners) {
  const auto side = [&](int a, int b, int c, int d) {
    return std::max<Index>(std::max(distance(corners[a], corners[b]), distance(corners[c], corners[d])), 1);
  };
  if (side(0, 3, 1, 2) >= kUprightRatio * side(0, 1, 2, 3)) std::ranges::rotate(corners, corners.begin() + 1);
  Picture line = Picture::blank(side(0, 1, 2, 3), side(0, 3, 1, 2), page.channels);
  const auto between = [](Point a, Point b, float t) { return Point{std::lerp(a.x, b.x, t), std::lerp(a.y, b.y, t)}; };
  auto pixel = line.pixels.begin();
  for (int y = 0; y < line.height; ++y) {
    const float down = static_cast<float>(y) / line.height;
    const Point left = between(corners[0], corners[3], down), right = between(corners[1], corners[2], down);
    for (int x = 0; x < line.width; ++x) {
      const Point place = between(left, right, static_cast<float>(x) / line.width);
      const CubicTaps rows(place.y, page.height), columns(place.x, page.width);
      for (int channel = 0; channel < page.channels; ++channel) {
        float level = 0;
        for (int i = 0; i < 16; ++i) {
          level += rows.weights[i / 4] * columns.weights[i % 4] *
                   page.pixels[(rows.places[i / 4] * page.width + columns.places[i % 4]) * page.channels + channel];
        }
        *pixel++ = to_level(level);
      }
    }
  }
  return line;
}

}  // namespace

std::vector<TextLine> read_lines(const Picture& picture, std::span<const TextLine> boxes, const LineReader& read) {
  const Picture page = upright(picture);
  std::vector<TextLine> lines;
  for (const TextLine& box : boxes) {
    TextLine line = read(straighten(page, box.corners));
    line.corners = box.corners;
    if (line.score >= kLeastTextScore) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace runner
