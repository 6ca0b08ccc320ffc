#include "tasks/input/sample.h"

#include <algorithm>
#include <cstring>

#include "core/base/text.h"
#include "core/model/rows.h"
#include "tasks/files/file.h"
#include "tasks/files/tensor_file.h"
#include "tasks/input/probe.h"
#include "tasks/limits.h"

namespace runner {

/// A feed, with the picture that it comes from, if any.
struct SampleReader::Reading {
  Feed feed;
  std::shared_ptr<const Picture> picture;
  std::optional<SoundExtent> sound;
  std::optional<Framing> framing;
};

/// A model input, with what the caller says about it.
struct SampleReader::Slot {
  ModelInput input;
  bool shape_is_forced = false;
  std::optional<Reading> shared;

  // Chosen on first use, since a run on tensors must neither announce it nor fail on it.
  mutable std::once_flag chosen, announced, probed;
  mutable std::optional<Preprocessing> preprocessing;
  mutable std::optional<Error> preprocessing_error;
  mutable Index needed_multiple = 1;
};

namespace {

const Advice kShapeOverrides{"shapes", " ({} overrides that)"};

bool matches(const Shape& shape, const ModelInput& input) {
  Shape declared = input.shape;
  if (has_extra_rows(input, shape)) declared.front() = shape.front();
  return std::ranges::equal(shape, declared, [](Index extent, Index wanted) { return wanted < 0 || extent == wanted; });
}

Feed array_feed(const ModelInput& input, const Tensor& array) {
  Shape shape = array.shape();
  // A file that declares no shape may mean a scalar, or may not know.
  if (!input.shape.empty() && !matches(shape, input)) {
    shape.insert(shape.begin(), 1);  // The batch axis may be left out.
    if (!matches(shape, input)) {
      fail(Fault::BadInput, array.shape().size() == input.shape.size() ? kShapeOverrides : Advice{},
           "the array is {}, and input '{}' takes {}", to_string(array.shape()), input.name,
           describe_shape(input.shape));
    }
  }
  return Feed(
      naming_errors(format("input '{}'", input.name), [&] { return converted(array.reshaped(shape), input.dtype); }));
}

/// For .txt and .bin files, which hold no shape. Their length decides one open extent.
Feed flat_feed(const ModelInput& input, const Tensor& values) {
  Shape shape = input.shape;
  const auto open_extents = std::ranges::count(shape, -1);
  if (open_extents > 1)
    fail(Fault::Usage, {"shapes", ", so this file needs {}"}, "input '{}' is {}", input.name, describe_shape(shape));
  if (open_extents == 1) {
    Index& extent = *std::ranges::find(shape, -1) = 1;
    extent = values.size() / std::max<Index>(element_count(shape), 1);
  }
  require(values.size() == element_count(shape) && values.size() > 0, "the file has {}, and input '{}' takes {}",
          counted(values.size(), "value"), input.name, describe_shape(input.shape));
  return Feed(values.reshaped(shape));
}

Feed text_feed(const ModelInput& input, std::string_view text) {
  const Tensor values = parse_text_values(text, input.dtype);
  const bool is_open = std::ranges::count(input.shape, -1) > 0;
  // A count that is known, and right, settles what the commas mean.
  if (is_open || values.size() != element_count(input.shape)) {
    const std::string doubt = doubt_about_commas(text, input.dtype);
    if (!doubt.empty()) {
      fail(Fault::BadInput, is_open ? Advice{"shapes", ", or give {}"} : Advice{},
           "the file reads as {} for input '{}' ({}), but {}; write decimal points and fill every cell",
           counted(values.size(), "value"), input.name, describe_shape(input.shape), doubt);
    }
  }
  return flat_feed(input, values);
}

const NamedTensor* find_array(const std::vector<NamedTensor>& arrays, const std::string& name) {
  const auto found = std::ranges::find(arrays, name, &NamedTensor::name);
  return found == arrays.end() ? nullptr : &*found;
}

[[noreturn]] void fail_for_lack_of(const std::string& name, const std::vector<NamedTensor>& arrays) {
  std::vector<std::string> names;
  names.reserve(arrays.size());
  for (const NamedTensor& array : arrays) names.push_back(format("'{}'", array.name));
  fail(Fault::BadInput, "there is no array for input '{}'; the file has {}", name,
       names.empty() ? "none" : join(names));
}

bool is_flat_file(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "txt" || extension == "bin";
}

bool is_npz(const std::string& path, std::string_view content) {
  return content.starts_with("PK") && !is_flat_file(path);
}

/// A tensor of a picture's shape is its own frame, so that boxes and masks have coordinates.
std::optional<Framing> framing_of(const Feed& feed) {
  const ModelInput input{.shape = feed.type.shape};
  if (!takes_pictures(input)) return std::nullopt;
  const auto [height, width] = picture_size(input);
  if (std::min(height, width) == 0 || std::max(height, width) > PictureFrame::kMaxSide) return std::nullopt;
  return frame_picture({.width = static_cast<int>(width), .height = static_cast<int>(height)}, {});
}

FileContent read_input_file(const std::string& path) {
  const bool holds_tensors = is_flat_file(path) || extension_of(path).starts_with("np");
  return {path, holds_tensors ? kMaxTensorFileBytes : kMaxPictureFileBytes};
}

}  // namespace

SampleReader::SampleReader(const Model& model, const InputSettings& settings, std::vector<ModelNotes> notes)
    : model_(model),
      notes_(std::move(notes)),
      on_preprocessing_(settings.on_preprocessing),
      warn_(settings.warn),
      explain_(settings.explain),
      slots_(model.summary().inputs.size()) {
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].input = model.summary().inputs[i];
  for (const auto& [name, shape] : settings.shapes) {
    Slot& slot = slot_named(name);
    slot.input.shape = shape;
    slot.shape_is_forced = true;
  }
  for (const auto& [name, path] : settings.shared) {
    Slot& slot = slot_named(name);
    slot.shared = naming_errors(path, [&] { return read_feed(slot, path, read_input_file(path).bytes); });
  }
}

SampleReader::~SampleReader() = default;

SampleReader::Slot& SampleReader::slot_named(const std::string& name) {
  const auto found = std::ranges::find_if(slots_, [&](const Slot& slot) { return slot.input.name == name; });
  if (found == slots_.end()) fail(Fault::Usage, "'{}' names no input of the model, which has {}", name, names());
  return *found;
}

std::string SampleReader::names() const {
  std::vector<ModelInput> inputs;
  inputs.reserve(slots_.size());
  for (const Slot& slot : slots_) inputs.push_back(slot.input);
  return describe_inputs(inputs);
}

const Preprocessing* SampleReader::try_preprocessing(const Slot& slot) const {
  std::call_once(slot.chosen, [&] {
    try {
      if (!takes_pictures(slot.input)) {
        fail(Fault::BadInput, kShapeOverrides,
             "this is a picture, and input '{}' takes {}, not one picture of 1 or 3 channels", slot.input.name,
             describe_shape(slot.input.shape));
      }
      slot.preprocessing = choose_preprocessing(slot.input, slot.shape_is_forced, notes_);
    } catch (const Error& error) {
      slot.preprocessing_error = error;
    }
  });
  return slot.preprocessing ? &*slot.preprocessing : nullptr;
}

const Preprocessing& SampleReader::preprocessing_of(const Slot& slot) const {
  if (try_preprocessing(slot) == nullptr) throw Error(*slot.preprocessing_error);
  return *slot.preprocessing;
}

const Preprocessing* SampleReader::preprocessing() const {
  const auto found = std::ranges::find_if(slots_, takes_pictures, &Slot::input);
  return found == slots_.end() ? nullptr : &preprocessing_of(*found);
}

SampleReader::Reading SampleReader::read_feed(const Slot& slot, const std::string& path,
                                              std::string_view content) const {
  const ModelInput& input = slot.input;
  const std::string extension = extension_of(path);
  if (content.starts_with("\x93NUMPY")) return {array_feed(input, parse_npy(as_bytes(content)))};
  if (extension == "txt") return {text_feed(input, content)};
  if (extension == "bin") {
    const Index size = input.dtype == DType::Int8 || input.dtype == DType::UInt8 ? 1 : 4;
    return {flat_feed(input, parse_raw_values(as_bytes(content), {input.dtype, {std::ssize(content) / size}}))};
  }
  if (is_npz(path, content)) {
    const std::vector<NamedTensor> arrays = parse_npz(as_bytes(content));
    const NamedTensor* array = arrays.size() == 1 ? arrays.data() : find_array(arrays, input.name);
    if (array == nullptr) fail_for_lack_of(input.name, arrays);
    return {array_feed(input, array->tensor)};
  }
  if (looks_like_wav(content)) {
    const auto [samples, extent] = to_samples(decode_wav(content), input, rates_of(notes_), warn_);
    return {.feed = Feed(samples), .sound = extent};
  }

  const auto picture = std::make_shared<const Picture>(decode_picture(content));
  if (picture->has_more_frames && warn_)
    warn_(format("{} has several frames or pages, and only the first is used", path));
  return picture_feed(slot, picture);
}

/// If nobody said what open sides are rounded to, the model's shapes do.
Framing SampleReader::frame(const Slot& slot, const Picture& picture) const {
  Preprocessing preprocessing = preprocessing_of(slot);
  const Framing framing = frame_picture(picture, preprocessing);
  const auto [height, width] = framing.input_size;
  const bool suits_any = height % kLargestMultiple == 0 && width % kLargestMultiple == 0;
  if (preprocessing.multiple > 0 || std::ranges::min(preprocessing.size) > 0 || suits_any) return framing;
  std::call_once(slot.probed, [&] {
    slot.needed_multiple = needed_multiple(model_, preprocessing);
    if (slot.needed_multiple > 1 && explain_)
      explain_(format("open sides are rounded to a multiple of {}, which the model needs", slot.needed_multiple));
  });
  preprocessing.multiple = slot.needed_multiple;
  return frame_picture(picture, preprocessing);
}

SampleReader::Reading SampleReader::picture_feed(const Slot& slot,
                                                 const std::shared_ptr<const Picture>& picture) const {
  const Preprocessing& preprocessing = preprocessing_of(slot);
  if (on_preprocessing_) std::call_once(slot.announced, on_preprocessing_, preprocessing);
  const Framing framing = frame(slot, *picture);
  PictureFeed feed{{picture, &picture->pixels}, framing.frame, framing.input_size, &preprocessing};
  // A border of one grey would bleed into a picture that the model makes, so the last pixels repeat instead.
  if (preprocessing.fit == Preprocessing::Fit::None && framing.input_size != Pair{framing.height(), framing.width()})
    feed = feed_as_it_is(cut_out(upright(*picture), {0, 0}, framing.input_size), preprocessing);
  return {.feed = Feed(feed), .picture = picture, .framing = framing};
}

Sample SampleReader::read(const std::string& path) const {
  return read(path, path.empty() ? std::string_view() : read_input_file(path).bytes);
}

Sample SampleReader::read(const std::string& path, std::string_view content) const {
  if (path.empty()) {
    return assemble(
        [&](const Slot&) -> Reading { fail(Fault::Usage, "an input is missing: the model takes {}", names()); });
  }
  require_open_slots(is_npz(path, content));
  if (is_npz(path, content)) return read(parse_npz(as_bytes(content)));
  return assemble([&](const Slot& slot) { return read_feed(slot, path, content); });
}

Sample SampleReader::read(Picture picture) const {
  require_open_slots(false);
  check_picture_size(picture.width, picture.height);
  const std::size_t pixels = Index{picture.width} * picture.height;
  require((picture.channels == 1 || picture.channels == 3) && picture.pixels.size() == pixels * picture.channels &&
              (picture.alpha.empty() || picture.alpha.size() == pixels) && picture.orientation >= 1 &&
              picture.orientation <= 8,
          "a picture has 1 or 3 channels, a value for each of them in every pixel, and an orientation from 1 to 8");
  const auto shared = std::make_shared<const Picture>(std::move(picture));
  return assemble([&](const Slot& slot) { return picture_feed(slot, shared); });
}

Sample SampleReader::read(const std::vector<NamedTensor>& arrays) const {
  // numpy.savez calls an array that was given no name "arr_0".
  const bool is_unnamed = arrays.size() == 1 && (arrays.front().name.empty() || arrays.front().name == "arr_0") &&
                          std::ranges::count_if(slots_, [](const Slot& slot) { return !slot.shared; }) == 1;
  return assemble([&](const Slot& slot) -> Reading {
    const NamedTensor* array = is_unnamed ? arrays.data() : find_array(arrays, slot.input.name);
    if (array == nullptr) fail_for_lack_of(slot.input.name, arrays);
    return {array_feed(slot.input, array->tensor)};
  });
}

void SampleReader::require_open_slots(bool has_several_arrays) const {
  const auto open_slots = std::ranges::count_if(slots_, [](const Slot& slot) { return !slot.shared; });
  if (open_slots == 0) fail(Fault::Usage, "the model has no input left for this file");
  if (open_slots > 1 && !has_several_arrays) {
    fail(Fault::BadInput, {"shared", ", or {} NAME=FILE for each"}, "the model takes {}: give an .npz with all of them",
         names());
  }
}

/// `read_slot` gives each input that isn't shared.
Sample SampleReader::assemble(const std::function<Reading(const Slot&)>& read_slot) const {
  Sample sample;
  for (const Slot& slot : slots_) {
    const Reading reading = slot.shared ? *slot.shared : read_slot(slot);
    sample.feeds.push_back(reading.feed);
    if (!sample.sound) sample.sound = reading.sound;
    if (sample.framing) continue;
    sample.framing = reading.picture ? reading.framing : framing_of(reading.feed);
    sample.picture = reading.picture;
    if (sample.framing) sample.preprocessing = try_preprocessing(slot);
  }
  return sample;
}

std::vector<TensorType> SampleReader::types() const {
  std::vector<TensorType> types;
  for (const Slot& slot : slots_) {
    TensorType type = slot.shared ? slot.shared->feed.type : TensorType{slot.input.dtype, slot.input.shape};
    if (!slot.shared && takes_pictures(slot.input)) {
      const Preprocessing& preprocessing = preprocessing_of(slot);
      type.shape = preprocessing.shape(preprocessing.size);
    }
    types.push_back(type);
  }
  return types;
}

Digest SampleReader::shared_digest() const {
  Hasher hasher;
  for (const Slot& slot : slots_) {
    if (!slot.shared) continue;
    const Feed& feed = slot.shared->feed;
    const auto content = feed.picture ? std::as_bytes(std::span(*feed.picture->pixels)) : feed.tensor.bytes();
    hasher.add(slot.input.name, feed.type.shape, feed.picture ? feed.picture->frame : PictureFrame{},
               digest_of(content));
  }
  return hasher.finish();
}

std::string describe_inputs(std::span<const ModelInput> inputs) {
  std::vector<std::string> names;
  for (const ModelInput& input : inputs) names.push_back(format("'{}' ({})", input.name, describe_shape(input.shape)));
  return names.empty() ? "none" : join(names);
}

}  // namespace runner
