#include "tasks/image/y4m.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/image/formats.h"

namespace runner {
namespace {

// BT.601's weights of red, green and blue in luma.
constexpr double kRedWeight = 0.299, kBlueWeight = 0.114, kGreenWeight = 1 - kRedWeight - kBlueWeight;
// Video keeps luma within 16 to 235, and colour differences within 16 to 240.
constexpr int kBlack = 16, kNeutral = 128;
constexpr double kLumaSpan = 219.0 / 255, kColourSpan = 224.0 / 255;

constexpr int kFractionBits = 16;
constexpr std::string_view kFrameLine = "FRAME\n";

int fixed_point(double factor) {
  return static_cast<int>(std::lround(factor * (1 << kFractionBits)));
}

std::uint8_t to_level(int fixed) {
  return std::clamp((fixed + (1 << (kFractionBits - 1))) >> kFractionBits, 0, 255);
}

void read_subsampling(std::string_view name, Y4mHeader& header) {
  if (name == "420" || name == "420jpeg" || name == "420mpeg2" || name == "420paldv") return;
  require(name == "422" || name == "444" || name == "411" || name == "mono",
          "a Y4M in C{} can't be read: give ffmpeg -pix_fmt yuv420p", name);
  header.is_grey = name == "mono";
  header.shift_x = name == "411" ? 2 : name == "422" ? 1 : 0;
  header.shift_y = 0;
}

}  // namespace

Y4mHeader parse_y4m_header(std::string_view line) {
  Y4mHeader header;
  std::string_view range;
  for (const std::string_view tag : split(line, ' ')) {
    if (tag.starts_with('W')) header.width = parse_integer(tag.substr(1)).value_or(0);
    if (tag.starts_with('H')) header.height = parse_integer(tag.substr(1)).value_or(0);
    if (tag.starts_with('C')) read_subsampling(tag.substr(1), header);
    if (tag.starts_with('F') || tag.starts_with('A')) header.timing += format(" {}", tag);
    if (tag.starts_with("XCOLORRANGE=")) range = tag;
  }
  header.is_full_range = range.empty() ? header.is_grey : range.ends_with("FULL");
  check_picture_size(header.width, header.height);
  return header;
}

Picture decode_y4m(std::string_view file) {
  const std::size_t header_end = file.find('\n'), frame_line_end = file.find('\n', header_end + 1);
  const Y4mHeader header = parse_y4m_header(file.substr(0, header_end));
  const std::string_view data = frame_line_end == std::string_view::npos ? "" : file.substr(frame_line_end + 1);
  require(header_end != std::string_view::npos && std::ssize(data) >= header.frame_bytes(),
          "not a complete Y4M frame: it has {} of {} bytes", data.size(), header.frame_bytes());
  require(file.substr(header_end + 1).starts_with("FRAME"), "not a valid Y4M: a frame doesn't start with FRAME");

  const double colour_gain = header.is_full_range ? 1 : 1 / kColourSpan;
  const double red = 2 * (1 - kRedWeight) * colour_gain, blue = 2 * (1 - kBlueWeight) * colour_gain;
  const int black = header.is_full_range ? 0 : kBlack, gain = fixed_point(header.is_full_range ? 1 : 1 / kLumaSpan);
  const int red_by_v = fixed_point(red), green_by_v = fixed_point(red * kRedWeight / kGreenWeight);
  const int blue_by_u = fixed_point(blue), green_by_u = fixed_point(blue * kBlueWeight / kGreenWeight);

  Picture picture = Picture::blank(header.width, header.height, header.is_grey ? 1 : 3);
  picture.has_more_frames = std::ssize(data) > header.frame_bytes();
  const auto* luma = reinterpret_cast<const std::uint8_t*>(data.data());
  const std::uint8_t* colours = luma + header.width * header.height;
  std::uint8_t* pixel = picture.pixels.data();
  if (header.is_grey) {
    std::transform(luma, colours, pixel, [&](int level) { return to_level((level - black) * gain); });
    return picture;
  }
  const std::int64_t width = header.width;  // Copies, since the compiler must assume that writing a byte changes them.
  const int shift = header.shift_x;
  for (std::int64_t y = 0; y < header.height; ++y) {
    const std::uint8_t* u_row = colours + (y >> header.shift_y) * header.colour_width();
    const std::uint8_t* v_row = u_row + header.colour_bytes();
    for (std::int64_t x = 0; x < width; ++x) {
      const int level = (*luma++ - black) * gain, u = u_row[x >> shift] - kNeutral, v = v_row[x >> shift] - kNeutral;
      *pixel++ = to_level(level + red_by_v * v);
      *pixel++ = to_level(level - green_by_u * u - green_by_v * v);
      *pixel++ = to_level(level + blue_by_u * u);
    }
  }
  return picture;
}

std::string encode_y4m(const Picture& picture) {
  const Y4mHeader header{.width = picture.width, .height = picture.height};
  std::string file =
      format("{}W{} H{} Ip C420jpeg XCOLORRANGE=LIMITED\n{}", kY4mSignature, header.width, header.height, kFrameLine);
  file.resize(file.size() + header.frame_bytes());
  auto* target = reinterpret_cast<std::uint8_t*>(&file[file.size() - header.frame_bytes()]);

  const std::vector<std::uint8_t> pixels = opaque_pixels(picture);
  const int step = picture.channels == 3 ? 1 : 0;  // From one colour to the next.
  const auto weights = [](double gain, double red, double blue) {
    return std::array{fixed_point(gain * (red - kRedWeight)), fixed_point(gain * -kGreenWeight),
                      fixed_point(gain * (blue - kBlueWeight))};
  };
  const auto weigh = [&](const std::array<int, 3>& by, std::int64_t x, std::int64_t y) {
    const std::uint8_t* pixel =
        &pixels[(std::min(y, header.height - 1) * header.width + std::min(x, header.width - 1)) * picture.channels];
    return by[0] * pixel[0] + by[1] * pixel[step] + by[2] * pixel[step + step];
  };
  const auto luma = weights(-kLumaSpan, 0, 0);
  for (std::int64_t y = 0; y < header.height; ++y) {
    for (std::int64_t x = 0; x < header.width; ++x) *target++ = kBlack + to_level(weigh(luma, x, y));
  }
  // Blue less luma, then red less luma, each the mean of four pixels.
  for (const auto& by :
       {weights(kColourSpan / (2 * (1 - kBlueWeight)), 0, 1), weights(kColourSpan / (2 * (1 - kRedWeight)), 1, 0)}) {
    for (std::int64_t y = 0; y < header.height; y += 2) {
      for (std::int64_t x = 0; x < header.width; x += 2) {
        const int sum = weigh(by, x, y) + weigh(by, x + 1, y) + weigh(by, x, y + 1) + weigh(by, x + 1, y + 1);
        *target++ = to_level(sum / 4 + (kNeutral << kFractionBits));
      }
    }
  }
  return file;
}

std::string Y4mJoiner::add(std::string_view video) {
  const std::string_view header = video.substr(0, video.find('\n')), frame = video.substr(header.size() + 1);
  if (header_.empty()) {
    header_ = header;
    return format("{}{}{}\n{}", header, timing_.find('F') == std::string::npos ? " F25:1" : "", timing_, frame);
  }
  require(header == header_, "its picture's size differs from the earlier ones', and a Y4M has only one");
  return std::string(frame);
}

}  // namespace runner
