#include "tasks/verify/test_case.h"

#include <algorithm>

#include "core/reference/reference.h"
#include "tasks/files/file.h"
#include "tasks/files/json.h"
#include "tasks/files/tensor_file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Calls `use` with a JSON file's content, and names the file if it isn't what `use` expects.
void use_json(const fs::path& path, const std::function<void(const Json&)>& use) {
  naming_errors(path.string(), [&] {
    try {
      use(parse_json(read_file(path, kMaxSettingsFileBytes)));
    } catch (const Json::exception& error) {
      fail(Fault::BadInput, "{}", error.what());
    }
  });
}

Tensor read_text_values(const fs::path& path, DType dtype) {
  return naming_errors(path.string(), [&] { return parse_text_values(read_file(path, kMaxTensorFileBytes), dtype); });
}

Expectation expecting_text(const std::string& name, const fs::path& path) {
  // A quantised tensor may be written as the floats that it stands for.
  return {name, [path](DType dtype) { return read_text_values(path, dtype == DType::Int32 ? dtype : DType::Float32); }};
}

void read_strides(const Json& notes, std::vector<Expectation>& expectations) {
  const Json outputs = notes.value("outputs", Json::object());
  for (Expectation& expectation : expectations) {
    if (outputs.contains(expectation.name)) expectation.stride = outputs[expectation.name].value("stride", Index{1});
    require(expectation.stride >= 1 && expectation.stride <= kMaxElements, "a stride of {} is out of range",
            expectation.stride);
  }
}

/// A "/" in a tensor's name makes subfolders, even at its start, but no name may lead out of the folder.
fs::path text_file_for(const fs::path& folder, const std::string& name) {
  const fs::path relative = fs::path(name + ".txt").relative_path();
  require(std::ranges::count(relative, fs::path("..")) == 0 && name.find('\0') == std::string::npos,
          "the tensor name '{}' leads outside the case's folder", name);
  return folder / relative;
}

bool is_from_tensorflow(const Model& model) {
  return model.summary().source_framework == "TensorFlow" || model.summary().source_framework == "TFLite";
}

/// The converter's own tests give a packed input as TensorFlow had it. Only its shape can tell.
Tensor in_declared_order(const Tensor& values, const ModelInput& input) {
  const Shape& shape = values.shape();
  const bool is_image = input.order == AxisOrder::Nchw && input.shape.size() == 4 && shape.size() == 4;
  if (!is_image || shape[1] == input.shape[1] || shape[3] != input.shape[1]) return values;
  return reference(Permute{{0, 3, 1, 2}}, {&values, 1}, {values.dtype(), {shape[0], shape[3], shape[1], shape[2]}});
}

Tensor read_mnn_input(const fs::path& folder, const ModelInput& input, const Json& entry) {
  const Shape shape = entry.value("shape", input.shape);
  require(shape.size() <= kMaxRank && std::ranges::count(shape, -1) == 0, "input '{}' is {}, and needs a whole shape",
          input.name, describe_shape(shape));
  const Index count = element_count(shape);
  if (entry.contains("value")) {
    const Tensor filled({DType::Float32, shape});
    std::ranges::fill(filled.floats(), entry["value"].get<float>());
    return converted(filled, input.dtype);
  }
  const fs::path path = text_file_for(folder, input.name);
  const Tensor values = read_text_values(path, input.dtype);
  require(values.size() == count, "{} has {} values, and input '{}' is {}", path.string(), values.size(), input.name,
          to_string(shape));
  return values.reshaped(shape);
}

Expectation read_mnn_output(const fs::path& folder, const Model& model, const std::string& name, std::size_t position) {
  if (!has_tensor(model, name)) return {name, {}, "the model has no tensor of this name"};
  const fs::path named = text_file_for(folder, name), numbered = folder / format("{}.txt", position);
  Expectation expectation = expecting_text(name, is_present(named) || !is_present(numbered) ? named : numbered);
  // MNN writes a packed tensor in the order of the model's source framework.
  expectation.channels_last = is_from_tensorflow(model);
  return expectation;
}

void read_mnn_case(const fs::path& folder, const Json& listing, const Model& model, TestCase& test) {
  const Json entries = listing.value("inputs", Json::array());
  for (const ModelInput& input : model.summary().inputs) {
    const auto entry =
        std::find_if(entries.begin(), entries.end(), [&](const Json& one) { return one.at("name") == input.name; });
    const Tensor values = read_mnn_input(folder, input, entry == entries.end() ? Json::object() : *entry);
    test.feeds.emplace_back(is_from_tensorflow(model) ? in_declared_order(values, input) : values);
  }
  for (const std::string& name : listing.value("outputs", model.summary().outputs)) {
    test.expectations.push_back(read_mnn_output(folder, model, name, test.expectations.size()));
  }
}

}  // namespace

Expectation expecting(const std::string& name, const Tensor& values) {
  return {name, [values](DType) { return values; }};
}

bool has_tensor(const Model& model, const std::string& name) {
  return std::ranges::any_of(model.summary().layers,
                             [&](const ModelLayer& layer) { return std::ranges::count(layer.outputs, name) > 0; });
}

std::vector<Expectation> read_expected_file(const fs::path& path, const Model& model,
                                            std::span<const std::string> wanted) {
  const std::span<const std::string> names = wanted.empty() ? std::span(model.summary().outputs) : wanted;
  if (extension_of(path) == "txt" && names.size() == 1) return {expecting_text(names.front(), path)};
  std::vector<NamedTensor> arrays;
  std::string problem = format("{} has no array of this name", path.string());
  try {
    require(extension_of(path) != "txt", "{} holds one tensor, and there are {}", path.string(), names.size());
    arrays = read_arrays(path);
  } catch (const Error& error) {
    problem = error.what();
  }
  if (arrays.size() == 1 && names.size() == 1 && !has_tensor(model, arrays.front().name))
    arrays.front().name = names.front();

  std::vector<Expectation> expectations;
  for (const std::string& name : names) {
    const auto array = std::ranges::find(arrays, name, &NamedTensor::name);
    expectations.push_back(array == arrays.end() ? Expectation{name, {}, problem} : expecting(name, array->tensor));
  }
  for (const auto& [name, tensor] : arrays) {
    if (!wanted.empty() || std::ranges::count(names, name) > 0) continue;
    expectations.push_back(has_tensor(model, name) ? expecting(name, tensor)
                                                   : Expectation{name, {}, "the model has no tensor of this name"});
  }
  return expectations;
}

TestCase read_case_folder(const fs::path& folder, const Model& model, const SampleReader& reader,
                          std::span<const std::string> wanted) {
  TestCase test;
  if (const std::string inputs = folder / "inputs.npz"; is_present(inputs)) {
    test.feeds = naming_errors(inputs, [&] { return reader.read(inputs).feeds; });
    test.source = folder / "expected.npz";
    test.expectations = read_expected_file(test.source, model, wanted);
    if (is_present(folder / "case.json"))
      use_json(folder / "case.json", [&](const Json& notes) { read_strides(notes, test.expectations); });
    return test;
  }
  require(is_present(folder / "input.json"), "{} is not a case: it has neither inputs.npz nor input.json",
          folder.string());
  test.source = folder;
  use_json(folder / "input.json", [&](const Json& listing) { read_mnn_case(folder, listing, model, test); });
  return test;
}

}  // namespace runner
