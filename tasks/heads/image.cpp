#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/builder/idioms.h"
#include "core/builder/term.h"
#include "tasks/heads/planes.h"

namespace runner {
namespace {

bool is_picture(const std::optional<Planes>& planes) {
  return planes && (planes->channels() == 1 || planes->channels() == 3);
}

/// A rectangle of some planes.
struct Region {
  Index left = 0, top = 0, width = 0, height = 0;
};

/// Undoes one channel's normalisation.
struct Levels {
  Levels(const Planes& planes, Index channel, const PictureConversion& conversion) {
    // A result with other channels than the input, such as a matte, has no normalisation to undo but the range.
    const bool alike = planes.channels() == conversion.channels();
    const bool on_255 = planes.holds_integers() || conversion.scale.front() == 1;
    scale = alike ? conversion.scale[channel] : on_255 ? 1 : 1 / 255.0F;
    mean = alike ? conversion.mean[channel] : 0;
  }
  float of(float value) const { return value / scale + mean; }

  float scale = 1, mean = 0;
};

Picture render(const Planes& planes, const Region& region, const PictureConversion& conversion) {
  Picture picture = Picture::blank(region.width, region.height, static_cast<int>(planes.channels()));
  const bool reversed = conversion.resample.color == Resample::Color::Bgr;
  for (Index channel = 0; channel < planes.channels(); ++channel) {
    const Levels levels(planes, channel, conversion);
    std::uint8_t* target = &picture.pixels[reversed ? planes.channels() - 1 - channel : channel];
    for (Index y = 0; y < region.height; ++y) {
      for (Index x = 0; x < region.width; ++x) {
        target[(y * region.width + x) * planes.channels()] =
            to_level(levels.of(planes.at(channel, region.top + y, region.left + x)));
      }
    }
  }
  return picture;
}

/// As `render`, from the bytes that the device has made.
Picture cut_from_bytes(const Tensor& bytes, const Planes& planes, const Region& region) {
  const Index channels = planes.channels(), row = region.width * channels;
  Picture picture = Picture::blank(region.width, region.height, static_cast<int>(channels));
  for (Index y = 0; y < region.height && row > 0; ++y) {
    const Index first = ((region.top + y) * planes.width() + region.left) * channels;
    std::memcpy(&picture.pixels[y * row], &bytes.bytes()[first], row);
  }
  return picture;
}

}  // namespace

std::vector<ValueId> add_picture_tail(GraphBuilder& builder, std::span<const ValueId> outputs,
                                      const Signature& signature, const PictureConversion& conversion) {
  const std::optional<Planes> planes = Planes::of(signature);
  if (!is_picture(planes)) return {};
  const Index channels = planes->channels(), bytes = channels * planes->height() * planes->width();
  if (bytes < kLeastNumbersForTail) return {};

  const auto by_channel = [&](float Levels::* member) {
    const auto of_channel = [&](Index channel) { return Levels(*planes, channel, conversion).*member; };
    return Term{builder, generate(builder, {DType::Float32, {channels, 1}}, of_channel)};
  };
  const Term values{builder, planes->view(builder, outputs.front())};
  const Term exact = values / by_channel(&Levels::scale) + by_channel(&Levels::mean);
  ValueId levels = builder.clamp(builder.cast(exact.apply(ScalarOp::Round).value, DType::Int32), 0, 255);
  if (conversion.resample.color == Resample::Color::Bgr) levels = builder.slice(levels, 1, channels - 1, channels, -1);

  const Index words = divide_up(bytes, 4);
  const ValueId in_order =
      builder.pad(reshape(builder, transpose(builder, levels), {-1, bytes}), {0, 0}, {0, 4 * words - bytes});
  ValueId packed = builder.slice(in_order, 1, 0, words, 4);
  for (int byte = 1; byte < 4; ++byte) {
    const ValueId shifted =
        builder.apply_scalar(ScalarOp::ShiftLeft, builder.slice(in_order, 1, byte, words, 4), 8 * byte);
    packed = builder.apply(ScalarOp::BitOr, {packed, shifted});
  }
  return {packed};
}

Picture to_picture(const Tensor& tensor, Pair size, const PictureConversion& conversion) {
  const auto planes = Planes::of(tensor, conversion.channels_last ? AxisOrder::Nhwc : AxisOrder::Nchw, size);
  if (!is_picture(planes)) fail(Fault::Usage, "a tensor of {} is not a picture", to_string(tensor.shape()));
  return render(*planes, {0, 0, planes->width(), planes->height()}, conversion);
}

void require_picture(const Inference& inference) {
  const Advice advice{"task", "; {} says what they are"};
  const auto planes = inference.framing && inference.conversion != nullptr ? Planes::of(inference) : std::nullopt;
  const auto zoom = [&](Index extent, int axis) {
    return static_cast<double>(extent) / inference.framing->input_size[axis];
  };
  if (!is_picture(planes) || std::abs(zoom(planes->height(), 0) / zoom(planes->width(), 1) - 1) > 0.1 ||
      zoom(planes->height(), 0) < 1.0 / 8) {
    fail(Fault::Usage, advice, "the outputs, {}, are no picture", describe_outputs(inference.signature));
  }
  // A model may overshoot black and white, but not by far in much of a picture.
  constexpr Index kSamples = 64;
  Index strays = 0;
  for (Index channel = 0; channel < planes->channels(); ++channel) {
    const Levels levels(*planes, channel, *inference.conversion);
    for (Index i = 0; i < kSamples * kSamples; ++i) {
      const float level = levels.of(
          planes->at(channel, i / kSamples * planes->height() / kSamples, i % kSamples * planes->width() / kSamples));
      strays += level < -128 || level > 255 + 128 ? 1 : 0;
    }
  }
  if (strays * 4 > kSamples * kSamples * planes->channels()) {
    fail(Fault::Usage, advice, "the outputs, {}, are no picture, since their values lie far outside the input's range",
         describe_outputs(inference.signature));
  }
}

Picture output_picture(const Inference& inference) {
  const Framing& framing = framing_for("image", inference);
  if (inference.conversion == nullptr) fail(Fault::Usage, "the task 'image' needs a model that takes a picture");
  const auto planes = Planes::of(inference);
  if (!is_picture(planes)) fail_to_interpret(inference.signature, "a picture of 1 or 3 channels");

  const Pair size = framing.input_size, made{planes->height(), planes->width()};
  const std::optional<Zoom> whole = Zoom::between(size, made);
  const double zoom_y = whole ? whole->factor : static_cast<double>(made[0]) / size[0];
  const double zoom_x = whole ? whole->factor : static_cast<double>(made[1]) / size[1];
  const double inset = whole ? whole->trim / 2.0 : 0;
  const auto row = [&](int y) {
    return std::clamp<Index>(std::lround(framing.input_y(y) * zoom_y - inset), 0, made[0]);
  };
  const auto column = [&](int x) {
    return std::clamp<Index>(std::lround(framing.input_x(x) * zoom_x - inset), 0, made[1]);
  };
  const Region region{column(0), row(0), column(framing.width()) - column(0), row(framing.height()) - row(0)};
  Picture picture = inference.reduced.empty() ? render(*planes, region, *inference.conversion)
                                              : cut_from_bytes(inference.reduced.front(), *planes, region);
  if (inference.picture && !inference.picture->alpha.empty()) {
    const auto source_of = [&](Index x, Index y) {
      return in_picture({static_cast<float>((x + inset) / zoom_x), static_cast<float>((y + inset) / zoom_y)}, framing);
    };
    const Point from = source_of(region.left, region.top);
    const Point to = source_of(region.left + region.width, region.top + region.height);
    copy_transparency(upright(*inference.picture), {from.x, from.y, to.x, to.y}, picture);
  }
  return picture;
}

void copy_transparency(const Picture& source, const Box& part, Picture& target) {
  if (source.alpha.empty()) return;
  const auto alpha_at = [&](Index y, Index x) { return static_cast<float>(source.alpha[y * source.width + x]); };
  target.alpha.clear();
  for (Index y = 0; y < target.height; ++y) {
    const Between source_y(part[1] + (y + 0.5) * (part[3] - part[1]) / target.height, source.height);
    for (Index x = 0; x < target.width; ++x) {
      const Between source_x(part[0] + (x + 0.5) * (part[2] - part[0]) / target.width, source.width);
      target.alpha.push_back(to_level(interpolate(source_y, source_x, alpha_at)));
    }
  }
}

}  // namespace runner
