#include "app/input/sample.h"

#include <algorithm>
#include <cstring>

#include "app/files/file.h"
#include "app/files/tensor_file.h"
#include "app/limits.h"
#include "app/log.h"
#include "app/text.h"

namespace runner {

/// A model input, with what the command line says about it.
struct SampleReader::Slot {
  ModelInput input;
  bool shape_is_forced = false;
  std::optional<Feed> shared;  ///< From `-i`.

  // Chosen on first use, since a run on tensors must neither announce it nor fail on it.
  mutable std::once_flag chosen, announced;
  mutable std::optional<Preprocessing> preprocessing;
  mutable std::optional<Error> preprocessing_error;
};

namespace {

Shape parse_shape(const std::string& text) {
  std::string extents = lower_case(text);
  std::ranges::replace(extents, ',', 'x');
  Shape shape;
  for (const std::string_view part : split(extents, 'x')) shape.push_back(parse_integer(part).value_or(-1));
  if (std::ranges::min(shape) < 0 || shape.size() > kMaxRank) {
    fail(Fault::Usage, "--shape takes up to {} extents, as 1x3x224x224, not '{}'", kMaxRank, text);
  }
  element_count(shape);
  return shape;
}

bool matches(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared, [](Index extent, Index wanted) { return wanted < 0 || extent == wanted; });
}

Feed feed_of(const Tensor& tensor) {
  return {.type = tensor.type(), .tensor = tensor};
}

Feed array_feed(const ModelInput& input, const Tensor& array) {
  Shape shape = array.shape();
  // A file that declares no shape may mean a scalar, or may not know.
  if (!input.shape.empty() && !matches(shape, input.shape)) {
    shape.insert(shape.begin(), 1);  // The batch axis may be left out.
    require(matches(shape, input.shape), "the array is {}, and input '{}' takes {}{}", to_string(array.shape()),
            input.name, describe_shape(input.shape),
            array.shape().size() == input.shape.size() ? " (--shape overrides that)" : "");
  }
  return feed_of(
      naming_errors(format("input '{}'", input.name), [&] { return converted(array.reshaped(shape), input.dtype); }));
}

/// For .txt and .bin files, which hold no shape. Their length decides one open extent.
Feed flat_feed(const ModelInput& input, const Tensor& values) {
  Shape shape = input.shape;
  const auto open_extents = std::ranges::count(shape, -1);
  if (open_extents > 1)
    fail(Fault::Usage, "input '{}' is {}, so this file needs --shape", input.name, describe_shape(shape));
  if (open_extents == 1) {
    Index& extent = *std::ranges::find(shape, -1) = 1;
    extent = values.size() / std::max<Index>(element_count(shape), 1);
  }
  require(values.size() == element_count(shape) && values.size() > 0, "the file has {}, and input '{}' takes {}",
          counted(values.size(), "value"), input.name, describe_shape(input.shape));
  return feed_of(values.reshaped(shape));
}

Feed text_feed(const ModelInput& input, std::string_view text) {
  const Tensor values = parse_text_values(text, input.dtype);
  const bool is_open = std::ranges::count(input.shape, -1) > 0;
  // A count that is known, and right, settles what the commas mean.
  if (is_open || values.size() != element_count(input.shape)) {
    const std::string doubt = doubt_about_commas(text, input.dtype);
    require(doubt.empty(),
            "the file reads as {} for input '{}' ({}), but {}; write decimal points and fill every cell{}",
            counted(values.size(), "value"), input.name, describe_shape(input.shape), doubt,
            is_open ? ", or give --shape" : "");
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

FileContent read_input_file(const std::string& path) {
  const bool holds_tensors = is_flat_file(path) || extension_of(path).starts_with("np");
  return {path, holds_tensors ? kMaxTensorFileBytes : kMaxPictureFileBytes};
}

}  // namespace

SampleReader::SampleReader(const Model& model, const Options& options, std::vector<ModelNotes> notes)
    : notes_(std::move(notes)), slots_(model.summary().inputs.size()) {
  for (std::size_t i = 0; i < slots_.size(); ++i) slots_[i].input = model.summary().inputs[i];
  std::string value;
  for (const std::string& assignment : options.tensors.shapes) {
    Slot& slot = slot_named(assignment, "--shape", value);
    slot.input.shape = parse_shape(value);
    slot.shape_is_forced = true;
  }
  for (const std::string& assignment : options.tensors.files) {
    Slot& slot = slot_named(assignment, "-i", value);
    if (slot.shared) fail(Fault::Usage, "-i gives input '{}' twice", slot.input.name);
    slot.shared = naming_errors(value, [&] { return read_feed(slot, value, read_input_file(value).bytes); });
  }
}

SampleReader::~SampleReader() = default;

SampleReader::Slot& SampleReader::slot_named(std::string_view assignment, std::string_view flag, std::string& value) {
  for (Slot& slot : slots_) {
    if (!assignment.starts_with(slot.input.name + '=')) continue;
    value = assignment.substr(slot.input.name.size() + 1);
    return slot;
  }
  if (slots_.size() != 1 || assignment.find('=') != std::string_view::npos) {
    fail(Fault::Usage, "{} {} names no input of the model, which has {}", flag, assignment, names());
  }
  value = assignment;
  return slots_.front();
}

std::string SampleReader::names() const {
  std::vector<std::string> names;
  names.reserve(slots_.size());
  for (const Slot& slot : slots_)
    names.push_back(format("'{}' ({})", slot.input.name, describe_shape(slot.input.shape)));
  return names.empty() ? "none" : join(names);
}

const Preprocessing& SampleReader::preprocessing_of(const Slot& slot) const {
  std::call_once(slot.chosen, [&] {
    try {
      require(takes_pictures(slot.input),
              "this is a picture, and input '{}' takes {}, not one picture of 1 or 3 channels (--shape overrides that)",
              slot.input.name, describe_shape(slot.input.shape));
      slot.preprocessing = choose_preprocessing(slot.input, slot.shape_is_forced, notes_);
    } catch (const Error& error) {
      slot.preprocessing_error = error;
    }
  });
  if (slot.preprocessing_error) throw Error(*slot.preprocessing_error);
  return *slot.preprocessing;
}

const Preprocessing* SampleReader::preprocessing() const {
  const auto found = std::ranges::find_if(slots_, takes_pictures, &Slot::input);
  return found == slots_.end() ? nullptr : &preprocessing_of(*found);
}

Feed SampleReader::read_feed(const Slot& slot, const std::string& path, std::string_view content) const {
  const ModelInput& input = slot.input;
  const std::string extension = extension_of(path);
  if (content.starts_with("\x93NUMPY")) return array_feed(input, parse_npy(as_bytes(content)));
  if (extension == "txt") return text_feed(input, content);
  if (extension == "bin") {
    const Index size = input.dtype == DType::Int8 || input.dtype == DType::UInt8 ? 1 : 4;
    return flat_feed(input, parse_raw_values(as_bytes(content), {input.dtype, {std::ssize(content) / size}}));
  }
  if (is_npz(path, content)) {
    const std::vector<NamedTensor> arrays = parse_npz(as_bytes(content));
    const NamedTensor* array = arrays.size() == 1 ? arrays.data() : find_array(arrays, input.name);
    if (array == nullptr) fail_for_lack_of(input.name, arrays);
    return array_feed(input, array->tensor);
  }

  Feed feed{.picture = std::make_shared<Picture>(decode_picture(content)), .preprocessing = &preprocessing_of(slot)};
  const Preprocessing& preprocessing = *feed.preprocessing;
  std::call_once(slot.announced, [&] {
    if (preprocessing.guessed) {
      log_warning("the preprocessing is a guess; set it with --preset, flags or a sidecar: {}",
                  to_string(preprocessing));
    } else {
      log_note("preprocessing, from {}: {}", preprocessing.origin, to_string(preprocessing));
    }
  });
  feed.framing = frame_picture(*feed.picture, preprocessing);
  feed.type = {input.dtype, preprocessing.shape(feed.framing.input_size)};
  return feed;
}

Sample SampleReader::read(const std::string& path) const {
  const auto open_slots = std::ranges::count_if(slots_, [](const Slot& slot) { return !slot.shared; });
  if (path.empty() && open_slots > 0) fail(Fault::Usage, "an input is missing: the model takes {}", names());
  if (!path.empty() && open_slots == 0) fail(Fault::Usage, "the model has no input left for this file");
  const FileContent file = path.empty() ? FileContent() : read_input_file(path);
  const std::string_view content = file.bytes;
  if (open_slots > 1 && !is_npz(path, content)) {
    fail(Fault::BadInput, "the model takes {}: give an .npz with all of them, or -i NAME=FILE for each", names());
  }
  const auto arrays = is_npz(path, content) ? parse_npz(as_bytes(content)) : std::vector<NamedTensor>{};

  Sample sample;
  for (const Slot& slot : slots_) {
    if (slot.shared) {
      sample.push_back(*slot.shared);
    } else if (!is_npz(path, content)) {
      sample.push_back(read_feed(slot, path, content));
    } else {
      // numpy.savez calls an array that was given no name "arr_0".
      const bool unnamed = open_slots == 1 && arrays.size() == 1 && arrays.front().name == "arr_0";
      const NamedTensor* array = unnamed ? arrays.data() : find_array(arrays, slot.input.name);
      if (array == nullptr) fail_for_lack_of(slot.input.name, arrays);
      sample.push_back(array_feed(slot.input, array->tensor));
    }
  }
  return sample;
}

std::vector<TensorType> SampleReader::types() const {
  std::vector<TensorType> types;
  for (const Slot& slot : slots_) {
    TensorType type = slot.shared ? slot.shared->type : TensorType{slot.input.dtype, slot.input.shape};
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
    const Feed& feed = *slot.shared;
    const auto content = feed.picture ? std::as_bytes(std::span(feed.picture->pixels)) : feed.tensor.bytes();
    hasher.add(slot.input.name, feed.type.shape, feed.framing.frame, digest_of(content));
  }
  return hasher.finish();
}

std::vector<Tensor> to_tensors(const Sample& sample, Evaluator& evaluator) {
  std::vector<Tensor> tensors;
  for (const Feed& feed : sample) {
    if (!feed.picture) {
      tensors.push_back(feed.tensor);
      continue;
    }
    const std::vector<std::uint8_t>& pixels = feed.picture->pixels;
    GraphBuilder builder;
    const std::array outputs{add_preprocessing(builder, *feed.preprocessing, feed.framing.input_size, 1,
                                               picture_capacity(std::ssize(pixels)))};
    const Graph graph = builder.finish(outputs);
    const std::array inputs{Tensor(graph.type(graph.inputs[0])), Tensor(graph.type(graph.inputs[1]))};
    std::memcpy(inputs[0].bytes().data(), pixels.data(), pixels.size());
    std::memcpy(inputs[1].bytes().data(), &feed.framing.frame, sizeof(PictureFrame));
    tensors.push_back(evaluator.evaluate(graph, inputs).front());
  }
  return tensors;
}

std::vector<Tensor> load_inputs(const Model& model, const Options& options, const std::string& path,
                                Evaluator& evaluator) {
  const SampleReader reader(model, options, gather_notes(model, options));
  return to_tensors(path.empty() ? reader.read(path) : naming_errors(path, [&] { return reader.read(path); }),
                    evaluator);
}

std::vector<TensorType> input_types(const Model& model, const Options& options) {
  return SampleReader(model, options, gather_notes(model, options)).types();
}

std::string describe_shape(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Index extent : shape) extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  return extents.empty() ? "scalar" : join(extents, "x");
}

}  // namespace runner
