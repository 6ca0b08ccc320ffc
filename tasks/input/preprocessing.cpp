#include "tasks/input/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/input/presets.h"
#include "tasks/limits.h"

namespace runner {
namespace {

// In the order of their enumerations.
constexpr std::string_view kFits = "stretch|crop|letterbox|pad|none";
constexpr std::string_view kFilters = "nearest|bilinear|bicubic|linear";
constexpr std::string_view kColors = "rgb|bgr|gray";
constexpr double kLetterboxGrey = 114;

template <typename Enum>
Enum parse_choice(std::string_view choices, std::string_view name) {
  const auto names = split(choices, '|');
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

template <typename Enum>
std::string_view choice_name(std::string_view choices, Enum value) {
  return split(choices, '|')[static_cast<std::size_t>(value)];
}

/// Reads "WxH", or one number for a square. One side may be "?", which is open.
std::optional<Pair> parse_size(const std::string& size) {
  const std::string text = lower_case(size);
  const auto parts = split(text, 'x');
  const auto extent = [](std::string_view part) { return part == "?" ? 1 : parse_integer(part).value_or(0); };
  const Index width = extent(parts.front()), height = extent(parts.back());
  if (parts.size() > 2 || width < 1 || height < 1 || width > kMaxPicturePixels / height) return std::nullopt;
  return Pair{parts.back() == "?" ? -1 : height, parts.front() == "?" ? -1 : width};
}

bool in_unit_terms(const PictureSettings& settings) {
  return !settings.mean.empty() || !settings.deviation.empty();
}

bool in_pixel_terms(const PictureSettings& settings) {
  return !settings.pixel_mean.empty() || !settings.pixel_scale.empty();
}

bool normalises(const PictureSettings& settings) {
  return in_unit_terms(settings) || in_pixel_terms(settings);
}

/// Fills what `settings` leaves open from a source of lower rank. Returns whether that source added anything.
bool fill_from(PictureSettings& settings, const PictureSettings& other) {
  bool used = false;
  const auto fill = [&]<typename T>(T PictureSettings::* member) {
    if (settings.*member != T{} || other.*member == T{}) return;
    settings.*member = other.*member;
    used = true;
  };
  // A crop fraction belongs to its fit, and a mean to its deviation.
  if (settings.fit.empty() || other.fit.empty() || settings.fit == other.fit) fill(&PictureSettings::crop_fraction);
  if (!normalises(settings)) {
    for (auto member : {&PictureSettings::mean, &PictureSettings::deviation, &PictureSettings::pixel_mean,
                        &PictureSettings::pixel_scale})
      fill(member);
  }
  for (auto member : {&PictureSettings::size, &PictureSettings::fit, &PictureSettings::filter, &PictureSettings::color})
    fill(member);
  for (auto member :
       {&PictureSettings::border, &PictureSettings::multiple, &PictureSettings::min_side, &PictureSettings::max_side})
    fill(member);
  return used;
}

bool is_channel_count(Index extent) {
  return extent == 1 || extent == 3;
}

/// Converters tag every ONNX input as NCHW, so the shape counts for more than the tag.
bool has_channels_last(const ModelInput& input) {
  const bool first = is_channel_count(input.shape[1]), last = is_channel_count(input.shape[3]);
  return first == last ? input.order == AxisOrder::Nhwc : last;
}

/// A guess, for a model about which nothing is said.
std::string likeliest_preset(const Preprocessing& so_far, Index channels, std::span<const ModelNotes> notes) {
  const std::string task = task_of(notes);
  if (is_integer(so_far.dtype)) return "pixels";
  if (!notes.empty() && !notes.back().likeliest_preset.empty()) return notes.back().likeliest_preset;
  if (task == "detect") return "yolo";
  const auto [height, width] = so_far.size;
  if (task == "text") return !labels_of(notes).empty() || (height > 0 && height <= 64) ? "ppocr-rec" : "ppocr-det";
  const bool classifier_sized = channels == 3 && height == width && height >= 224 && height <= 299;
  if (!classifier_sized || (!task.empty() && task != "classify" && task != "raw")) return "unit";
  return so_far.channels_last ? "inception" : "imagenet";
}

std::vector<double> per_channel(const std::vector<double>& values, double absent, Index channels) {
  if (values.size() > 1 && std::ssize(values) != channels) {
    fail(Fault::Usage, "the normalisation has {} values, and the model takes {}", values.size(),
         counted(channels, "channel"));
  }
  return values.size() > 1 ? values : std::vector(channels, values.empty() ? absent : values.front());
}

void set_normalisation(Preprocessing& result, const PictureSettings& settings, Index channels) {
  const bool unit = in_unit_terms(settings);
  for (const double mean : per_channel(unit ? settings.mean : settings.pixel_mean, 0, channels)) {
    result.mean.push_back(static_cast<float>(unit ? mean * 255 : mean));
  }
  for (const double value : per_channel(unit ? settings.deviation : settings.pixel_scale, 1, channels)) {
    result.scale.push_back(static_cast<float>(unit ? 1 / (value * 255) : value));
  }
}

std::string list(const std::vector<float>& values) {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (const float value : values) parts.push_back(format("{:.7g}", value));
  if (std::ranges::count(parts, parts.front()) == std::ssize(parts)) parts.resize(1);
  return join(parts, ",");
}

}  // namespace

void check_picture_settings(const PictureSettings& settings, Fault fault) {
  const auto check_choice = [&](std::string_view what, const std::string& name, std::string_view choices) {
    if (name.empty() || std::ranges::count(split(choices, '|'), name) == 1) return;
    fail(fault, "the {} is one of {}, not '{}'", what, choices, name);
  };
  check_choice("preset", settings.preset, join(preset_names(), "|"));
  check_choice("fit", settings.fit, kFits);
  check_choice("filter", settings.filter, kFilters);
  check_choice("color", settings.color, kColors);
  if (!settings.size.empty() && !parse_size(settings.size)) {
    fail(fault, "a size is WIDTHxHEIGHT, of 1 to {} pixels, not '{}'", kMaxPicturePixels, settings.size);
  }
  const double fraction = settings.crop_fraction.value_or(1), border = settings.border.value_or(0);
  if (fraction < 0.01 || fraction > 1) fail(fault, "a crop fraction lies between 0.01 and 1");
  if (border < 0 || border > 255) fail(fault, "a border's grey level lies between 0 and 255");

  for (const double side :
       {settings.multiple.value_or(1), settings.min_side.value_or(1), settings.max_side.value_or(1)}) {
    if (!(side >= 1 && side <= 16384) || side != std::floor(side))
      fail(fault, "a multiple, a min side or a max side is a whole number from 1 to 16384");
  }

  if (in_unit_terms(settings) && in_pixel_terms(settings)) {
    fail(fault, "give mean and std (on 0..1), or pixel mean and pixel scale (on 0..255), but not both");
  }
  for (const auto* values : {&settings.mean, &settings.deviation, &settings.pixel_mean, &settings.pixel_scale}) {
    if (values->size() == 2 || values->size() > 3) fail(fault, "give one value, or one for each of three channels");
    if (!std::ranges::all_of(*values, [](double value) { return std::abs(value) < 1e30; })) {
      fail(fault, "a mean, a std or a scale is not finite");
    }
  }
  if (std::ranges::count(settings.deviation, 0) != 0 || std::ranges::count(settings.pixel_scale, 0) != 0) {
    fail(fault, "a std or a scale can't be 0");
  }
  if (std::ranges::any_of(settings.mean, [](double mean) { return mean > 2; })) {
    fail(fault, "mean and std are on 0..1; for values on 0..255, give pixel mean and pixel scale");
  }
}

bool takes_pictures(const ModelInput& input) {
  if (input.shape.size() != 4 || input.shape[0] > 1) return false;
  const Index channels = input.shape[has_channels_last(input) ? 3 : 1];
  return is_channel_count(channels) || channels < 0;
}

Pair picture_size(const ModelInput& input) {
  const std::size_t height_axis = has_channels_last(input) ? 1 : 2;
  return {input.shape[height_axis], input.shape[height_axis + 1]};
}

Preprocessing choose_preprocessing(const ModelInput& input, bool shape_is_forced, std::span<const ModelNotes> notes) {
  Preprocessing result{{.channels_last = has_channels_last(input), .dtype = input.dtype}};
  result.size_is_default = !shape_is_forced;
  PictureSettings settings;
  std::vector<std::string> origins;
  for (const ModelNotes& note : notes) {
    bool used = fill_from(settings, note.image);
    if (!note.image.preset.empty()) used |= fill_from(settings, presets().at(note.image.preset).image);
    result.size_is_default &= note.image.size.empty() && note.image.fit.empty();
    if (used) origins.push_back(note.origin);
  }
  result.origin = join(origins, " and ");

  const auto choose_size = [&] {
    result.size = picture_size(input);
    if (shape_is_forced) return;
    const Pair given = settings.size.empty() ? Pair{-1, -1} : *parse_size(settings.size);
    // Half a size only fills in what the model leaves open.
    for (const int axis : {0, 1}) {
      if (result.size[axis] < 0 || (given[0] > 0 && given[1] > 0)) result.size[axis] = given[axis];
    }
    if (settings.fit == "none" && notes.front().image.size.empty()) result.size = {-1, -1};
  };
  choose_size();
  Index channels = input.shape[result.channels_last ? 3 : 1];
  if (channels < 0) channels = settings.color == "gray" ? 1 : 3;

  result.guessed = !normalises(settings);
  if (result.guessed) {
    PictureSettings guess = presets().at(likeliest_preset(result, channels, notes)).image;
    if (!settings.fit.empty()) guess.crop_fraction.reset();
    fill_from(settings, guess);
    choose_size();
  }
  fill_from(settings, presets().at("unit").image);

  if (std::ranges::count(result.size, -1) > 0) {
    result.multiple = static_cast<Index>(settings.multiple.value_or(0));
    result.min_side = static_cast<Index>(settings.min_side.value_or(0));
    result.max_side = static_cast<Index>(settings.max_side.value_or(0));
  }
  const bool keeps_its_size = result.size == Pair{-1, -1} && result.min_side == 0 && result.max_side == 0;
  result.fit = parse_choice<Preprocessing::Fit>(kFits, keeps_its_size ? "none" : settings.fit);
  const bool crops = result.fit == Preprocessing::Fit::Crop || result.fit == Preprocessing::Fit::Stretch;
  if (crops) result.crop_fraction = settings.crop_fraction.value_or(1);
  result.resample = {.filter = parse_choice<Resample::Filter>(kFilters, settings.filter),
                     .color = parse_choice<Resample::Color>(kColors, channels == 1 ? "gray" : settings.color),
                     .border = static_cast<float>(settings.border.value_or(kLetterboxGrey))};
  set_normalisation(result, settings, channels);
  return result;
}

std::vector<std::pair<std::string, std::string>> settings_of(const Preprocessing& preprocessing) {
  std::vector<std::pair<std::string, std::string>> settings;
  const auto add = [&](const char* name, const auto& value) { settings.emplace_back(name, format("{}", value)); };
  const auto [height, width] = preprocessing.size;
  if (height > 0 && width > 0) add("size", format("{}x{}", width, height));
  add("fit", choice_name(kFits, preprocessing.fit));
  if (preprocessing.crop_fraction != 1) add("crop_fraction", preprocessing.crop_fraction);
  if (preprocessing.fit == Preprocessing::Fit::Letterbox || preprocessing.fit == Preprocessing::Fit::Pad)
    add("border", preprocessing.resample.border);
  if (preprocessing.multiple > 1) add("multiple", preprocessing.multiple);
  if (preprocessing.min_side > 0) add("min_side", preprocessing.min_side);
  if (preprocessing.max_side > 0) add("max_side", preprocessing.max_side);
  if (preprocessing.fit != Preprocessing::Fit::None)
    add("filter", choice_name(kFilters, preprocessing.resample.filter));
  add("color", choice_name(kColors, preprocessing.resample.color));
  add("pixel_mean", list(preprocessing.mean));
  add("pixel_scale", list(preprocessing.scale));
  return settings;
}

}  // namespace runner
