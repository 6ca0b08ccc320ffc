#include <algorithm>
#include <cmath>

#include "tasks/heads/planes.h"

namespace runner {
namespace {

std::uint8_t to_level(float value) {
  return value > 0 ? static_cast<std::uint8_t>(std::lround(std::min(value, 255.0F))) : 0;
}

bool is_picture(const std::optional<Planes>& planes) {
  return planes && (planes->channels() == 1 || planes->channels() == 3);
}

/// A rectangle of some planes.
struct Region {
  Index left = 0, top = 0, width = 0, height = 0;
};

Picture render(const Planes& planes, const Region& region, const PictureConversion& conversion) {
  Picture picture = Picture::blank(region.width, region.height, static_cast<int>(planes.channels()));
  const bool reversed = conversion.resample.color == Resample::Color::Bgr;
  for (Index channel = 0; channel < planes.channels(); ++channel) {
    // A result with other channels than the input, such as a matte, has no normalisation to undo but the range.
    const bool alike = planes.channels() == conversion.channels();
    const bool on_255 = planes.holds_integers() || conversion.scale.front() == 1;
    const float scale = alike ? conversion.scale[channel] : on_255 ? 1 : 1 / 255.0F;
    const float mean = alike ? conversion.mean[channel] : 0;
    std::uint8_t* target = &picture.pixels[reversed ? planes.channels() - 1 - channel : channel];
    for (Index y = 0; y < region.height; ++y) {
      for (Index x = 0; x < region.width; ++x) {
        target[(y * region.width + x) * planes.channels()] =
            to_level(planes.at(channel, region.top + y, region.left + x) / scale + mean);
      }
    }
  }
  return picture;
}

}  // namespace

Picture to_picture(const Tensor& tensor, Pair size, const PictureConversion& conversion) {
  const auto planes = Planes::of(tensor, conversion.channels_last ? AxisOrder::Nhwc : AxisOrder::Nchw, size);
  if (!is_picture(planes)) fail(Fault::Usage, "a tensor of {} is not a picture", to_string(tensor.shape()));
  return render(*planes, {0, 0, planes->width(), planes->height()}, conversion);
}

Picture output_picture(const Inference& inference, const PictureConversion& conversion) {
  const Framing& framing = framing_for("image", inference);
  const auto planes = Planes::of(inference.outputs.front().tensor, inference.orders.front(), framing.input_size);
  if (!is_picture(planes)) fail_to_interpret(inference, "a picture of 1 or 3 channels");

  const double zoom_y = static_cast<double>(planes->height()) / framing.input_size[0];
  const double zoom_x = static_cast<double>(planes->width()) / framing.input_size[1];
  const auto row = [&](int y) {
    return std::clamp<Index>(std::lround(framing.input_y(y) * zoom_y), 0, planes->height());
  };
  const auto column = [&](int x) {
    return std::clamp<Index>(std::lround(framing.input_x(x) * zoom_x), 0, planes->width());
  };
  const Region region{column(0), row(0), column(framing.width()) - column(0), row(framing.height()) - row(0)};
  Picture picture = render(*planes, region, conversion);
  if (!inference.picture || inference.picture->alpha.empty()) return picture;

  const Picture source = upright(*inference.picture);
  const auto alpha_at = [&](Index y, Index x) { return static_cast<float>(source.alpha[y * source.width + x]); };
  for (Index y = 0; y < region.height; ++y) {
    const Between source_y(framing.picture_y((region.top + y + 0.5) / zoom_y), source.height);
    for (Index x = 0; x < region.width; ++x) {
      const Between source_x(framing.picture_x((region.left + x + 0.5) / zoom_x), source.width);
      picture.alpha.push_back(to_level(interpolate(source_y, source_x, alpha_at)));
    }
  }
  return picture;
}

}  // namespace runner
