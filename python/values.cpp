#include "python/values.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/base/error.h"

namespace runner::python {
namespace {

/// Copying less than this takes a microsecond or two.
constexpr Index kFewestBorrowed = 4096;

using DenseArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// NumPy's type for it, which is a wider one where NumPy has none.
std::string_view numpy_name(ElementType type) {
  switch (type) {
    case ElementType::BFloat16: return "float32";
    case ElementType::Int4:
    case ElementType::Int2: return "int8";
    case ElementType::UInt4:
    case ElementType::UInt2: return "uint8";
    default: return to_string(type);
  }
}

Tensor from_array(const DenseArray& array, bool may_borrow) {
  require(array.ndim() <= kMaxRank, "rank {} is past the limit of {}", array.ndim(), kMaxRank);
  const bool floats = array.dtype() == nb::dtype<float>();
  if (!floats && array.dtype() != nb::dtype<std::int32_t>()) fail(Fault::Internal, "an array was not converted");
  const TensorType type{floats ? DType::Float32 : DType::Int32, {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(array.data()));
  if (may_borrow && element_count(type.shape) >= kFewestBorrowed) {
    return {type, std::shared_ptr<std::byte[]>(bytes, [](std::byte*) {})};
  }
  Tensor copy(type);
  std::copy_n(bytes, copy.bytes().size(), copy.bytes().begin());
  return copy;
}

/// From height x width x channels, of which a second or a fourth is transparency.
Picture from_pixels(const DenseArray& array, int orientation) {
  const auto given = static_cast<int>(array.shape(2));
  Picture picture = Picture::blank(array.shape_ptr()[1], array.shape_ptr()[0], given < 3 ? 1 : 3);
  picture.orientation = orientation;
  const auto* pixels = static_cast<const std::uint8_t*>(array.data());
  const nb::gil_scoped_release released;
  if (given == picture.channels) {
    std::copy_n(pixels, picture.pixels.size(), picture.pixels.begin());
    return picture;
  }
  picture.alpha.resize(picture.pixels.size() / picture.channels);
  for (std::size_t pixel = 0; pixel < picture.alpha.size(); ++pixel, pixels += given) {
    std::copy_n(pixels, picture.channels, &picture.pixels[pixel * picture.channels]);
    picture.alpha[pixel] = pixels[picture.channels];
  }
  return picture;
}

std::string from_bytes(nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(value);
  return {bytes.c_str(), bytes.size()};
}

/// Sets fields from a dictionary's entries, and leaves them as they are for None.
struct Keywords {
  template <typename Value, typename Field>
  void read_as(const char* name, Field& field) const {
    const nb::object value = given[name];
    if (value.is_none()) return;
    Value converted{};
    if (!nb::try_cast(value, converted)) fail(Fault::Usage, "{} can't be {}", name, from_text(nb::repr(value)));
    field = std::move(converted);
  }
  template <typename Field>
  void read(const char* name, Field& field) const {
    read_as<Field>(name, field);
  }
  template <typename Number>
  void read_positive(const char* name, std::optional<Number>& field) const {
    read_as<Number>(name, field);
    if (field && !(*field > 0)) fail(Fault::Usage, "{} must be above 0", name);
  }
  std::string path(const char* name) const { return from_bytes(given[name]); }

  const nb::dict& given;
};

std::optional<Precision> precision_named(const std::string& name) {
  for (const Precision precision : {Precision::Fp32, Precision::Fp16, Precision::Bf16}) {
    if (name == to_string(precision)) return precision;
  }
  if (name != "auto") fail(Fault::Usage, "precision is 'auto', 'fp32', 'fp16' or 'bf16', and not '{}'", name);
  return std::nullopt;
}

ModelNotes notes_from(const std::string& sidecar) {
  try {
    return parse_sidecar(sidecar);
  } catch (const Error& error) {
    throw Error(Fault::Usage, error.what());
  }
}

}  // namespace

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string from_text(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) fail(Fault::Usage, "{} is not a name", from_text(nb::repr(text)));
  PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape");
  if (encoded == nullptr) throw nb::python_error();
  return from_bytes(nb::steal(encoded));
}

nb::object to_array(const Tensor& tensor) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const bool integers = is_integer(tensor.dtype());
  nb::object array = nb::ndarray<nb::numpy>(tensor.bytes().data(), shape.size(), shape.data(), owner, nullptr,
                                            integers ? nb::dtype<std::int32_t>() : nb::dtype<float>())
                         .cast();
  const std::string_view declared = numpy_name(tensor.element_type());
  return declared == (integers ? "int32" : "float32") ? array : array.attr("astype")(to_text(declared));
}

std::vector<NamedTensor> from_arrays(nb::handle named_arrays, bool may_borrow) {
  std::vector<NamedTensor> tensors;
  for (const nb::handle entry : nb::cast<nb::list>(named_arrays)) {
    const auto pair = nb::cast<nb::tuple>(entry);
    tensors.push_back({from_text(pair[0]), from_array(nb::cast<DenseArray>(pair[1], false), may_borrow)});
  }
  return tensors;
}

Predictor::Input from_input(nb::handle input) {
  const auto parts = nb::cast<nb::tuple>(input);
  const std::string kind = from_text(parts[0]);
  if (kind == "path") return std::filesystem::path(from_bytes(parts[1]));
  if (kind == "content") return Predictor::Content{from_bytes(parts[1])};
  if (kind == "pixels") return from_pixels(nb::cast<DenseArray>(parts[1], false), nb::cast<int>(parts[2]));
  return from_arrays(parts[1], false);
}

PredictorSettings from_settings(const nb::dict& given) {
  const Keywords keywords{given};
  PredictorSettings settings;
  keywords.read("device", settings.device.selector);
  keywords.read("require_gpu", settings.device.require_gpu);
  keywords.read_positive("timeout", settings.device.timeout_seconds);
  keywords.read_positive("max_memory", settings.device.max_memory);
  keywords.read("overrides", settings.device.overrides);
  settings.device.cache_folder = keywords.path("cache_dir");

  settings.engine.precision = precision_named(from_text(given["precision"]));
  keywords.read("low_memory", settings.engine.low_memory);
  keywords.read("int8_activations", settings.engine.int8_activations);
  keywords.read("tune", settings.engine.tune);
  keywords.read("seed", settings.loading.seed);
  keywords.read_as<std::uint64_t>("random_weights", settings.loading.random_weights);

  for (const auto [output, input] : nb::cast<nb::dict>(given["state"])) {
    settings.state.push_back({from_text(output), from_text(input)});
  }
  keywords.read_as<Index>("cache_length", settings.cache_length);
  for (const auto [name, shape] : nb::cast<nb::dict>(given["shape"])) {
    Shape& extents = settings.inputs.shapes[from_text(name)];
    if (!nb::try_cast(shape, extents) || std::ranges::any_of(extents, [](Index extent) { return extent < -1; })) {
      fail(Fault::Usage, "{} is not a shape", from_text(nb::repr(shape)));
    }
  }
  settings.loading.trust_shapes = !settings.inputs.shapes.empty();

  ModelNotes notes = notes_from(from_text(given["sidecar"]));
  settings.picture = std::move(notes.image);
  settings.answers = {.task = notes.task, .labels = notes.labels, .head = notes.head};
  settings.label_file = keywords.path("label_file");
  settings.recogniser = keywords.path("recogniser");
  keywords.read_positive("top", settings.answers.top);
  keywords.read("conf", settings.answers.confidence);
  keywords.read("iou", settings.answers.overlap);
  keywords.read("allow_nonfinite", settings.answers.allow_nonfinite);
  keywords.read("draw", settings.answers.wants_picture);
  keywords.read("keep_outputs", settings.keeps_outputs);
  return settings;
}

nb::object to_exception(const Error& error) {
  const nb::object classes = nb::module_::import_("runner._errors").attr("BY_EXIT_CODE");
  return classes[nb::int_(static_cast<int>(error.fault()))](to_text(error.what()));
}

}  // namespace runner::python
