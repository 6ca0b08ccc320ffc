#pragma once

#include <array>
#include <span>
#include <vector>

// Points and boxes in a picture. Pixel p covers p to p + 1, and y runs down.
namespace runner {

struct Point {
  float x = 0, y = 0;
};

using Box = std::array<float, 4>;   ///< Left, top, right and bottom.
using Quad = std::array<Point, 4>;  ///< Corners, clockwise.

/// A box, turned clockwise about its centre.
struct TurnedBox {
  Point centre;
  float width = 0, height = 0;
  float angle = 0;  ///< In radians.

  static TurnedBox of(const Box& box, float angle);
  Box unturned() const;
  /// From the one that is at the top left before the turn.
  Quad corners() const;
};

float distance(Point a, Point b);
Box bounds_of(std::span<const Point> points);
/// The smallest in area that holds the points, turned by at most an eighth of a circle either way.
TurnedBox smallest_box_around(std::vector<Point> points);

float intersection_over_union(const Box& a, const Box& b);
/// ProbIoU: 1 less the Hellinger distance between the boxes, each seen as a Gaussian of its own mean and variance.
float gaussian_overlap(const TurnedBox& a, const TurnedBox& b);

}  // namespace runner
