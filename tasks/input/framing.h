#pragma once

#include "tasks/image/picture.h"
#include "tasks/input/preprocessing.h"

namespace runner {

/// Where a picture lies in a model's input.
struct Framing {
  PictureFrame frame;
  Pair input_size{1, 1};  ///< Height and width.

  /// Of the upright picture.
  int width() const { return frame.orientation >= 5 ? frame.height : frame.width; }
  int height() const { return frame.orientation >= 5 ? frame.width : frame.height; }

  // Between the input's coordinates and the upright picture's. Pixel p covers p to p + 1.
  double picture_x(double x) const { return (x + frame.left) * width() / frame.resized_width; }
  double picture_y(double y) const { return (y + frame.top) * height() / frame.resized_height; }
  double input_x(double x) const { return x * frame.resized_width / width() - frame.left; }
  double input_y(double y) const { return y * frame.resized_height / height() - frame.top; }
};

/// How a picture that a model makes lies over its input, if it is a whole number of times as large.
struct Zoom {
  Index factor = 1;
  Index trim = 0;  ///< Convolutions without padding take this much from its width and its height, half at either end.

  static std::optional<Zoom> between(Pair input, Pair output);
  Index of(Index extent) const { return extent * factor - trim; }
};

/// Rounds as torchvision does for a crop, and as Ultralytics does for a letterbox.
Framing frame_picture(const Picture& picture, const Preprocessing& preprocessing);

/// A part of an upright picture, without transparency. It starts inside, and past the edge the last pixel repeats.
Picture cut_out(const Picture& picture, Pair corner, Pair size);
PictureFeed feed_as_it_is(Picture picture, const PictureConversion& conversion);

}  // namespace runner
