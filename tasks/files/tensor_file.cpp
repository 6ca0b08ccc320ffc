#include "tasks/files/tensor_file.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

constexpr std::string_view kSeparators = " \t,;";

/// None for a comment, as NumPy writes above its numbers.
std::vector<std::string_view> words_of(std::string_view line, std::string_view separators) {
  if (line.starts_with("# ")) return {};
  std::vector<std::string_view> words;
  for (std::size_t start = line.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = line.find_first_of(separators, start);
    words.push_back(line.substr(start, end - start));
    start = line.find_first_not_of(separators, end);
  }
  return words;
}

template <typename Integer>
bool fits(double value) {
  using Limits = std::numeric_limits<Integer>;
  return value == std::trunc(value) && value >= Limits::min() && value <= Limits::max();
}

void store(const Tensor& tensor, Index index, double value) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::Float32) {
    tensor.floats()[index] = static_cast<float>(value);
    require(std::isfinite(tensor.floats()[index]) || !std::isfinite(value), "the value {} doesn't fit float32", value);
    return;
  }
  const bool exact = dtype == DType::Int8    ? fits<std::int8_t>(value)
                     : dtype == DType::UInt8 ? fits<std::uint8_t>(value)
                                             : fits<std::int32_t>(value);
  require(exact, "the value {} doesn't fit {}", value, to_string(dtype));
  tensor.ints()[index] = static_cast<std::int32_t>(value);
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result({dtype, tensor.shape()});
  for (Index i = 0; i < tensor.size(); ++i) store(result, i, tensor.number(i));
  return result;
}

Tensor parse_text_values(std::string_view text, DType dtype) {
  std::vector<double> values;
  for (const std::string_view line : lines_of(text)) {
    for (const std::string_view word : words_of(line, kSeparators)) {
      const auto value = parse_number(word);
      require(value.has_value(), "value {} is '{}', which is not a number", values.size() + 1, word.substr(0, 32));
      values.push_back(*value);
    }
  }
  Tensor result({dtype, {std::ssize(values)}});
  for (Index i = 0; i < result.size(); ++i) store(result, i, values[i]);
  return result;
}

std::string doubt_about_commas(std::string_view text, DType dtype) {
  if (text.find(',') == std::string_view::npos) return {};
  bool may_be_decimal = !is_integer(dtype) && text.find('.') == std::string_view::npos;
  std::string_view example;
  std::size_t columns = 0;
  for (const std::string_view line : lines_of(text)) {
    const std::size_t count = words_of(line, kSeparators).size();
    if (count == 0) continue;
    if (columns != 0 && count != columns)
      return format("the line '{}' may have an empty cell or a decimal comma", line.substr(0, 60));
    columns = count;
    for (const std::string_view word : words_of(line, " \t;")) {
      const auto commas = std::ranges::count(word, ',');
      may_be_decimal &= commas <= 1 && !word.ends_with(',');
      if (commas == 1) example = word;
    }
  }
  return may_be_decimal && !example.empty()
             ? format("'{}' may be two numbers, or one with a decimal comma", example.substr(0, 32))
             : "";
}

std::string to_text_values(const Tensor& tensor) {
  const Index row = tensor.shape().empty() ? 1 : tensor.shape().back();
  std::string text;
  for (Index i = 0; i < tensor.size(); ++i) {
    text += is_integer(tensor.dtype()) ? std::to_string(tensor.ints()[i]) : format("{}", tensor.floats()[i]);
    text += (i + 1) % row == 0 ? '\n' : ' ';
  }
  return text;
}

std::vector<NamedTensor> read_arrays(const std::filesystem::path& path) {
  return naming_errors(path.string(), [&]() -> std::vector<NamedTensor> {
    const FileContent file(path, kMaxTensorFileBytes);
    if (file.bytes.starts_with("PK")) return parse_npz(as_bytes(file.bytes));
    return {{"", parse_npy(as_bytes(file.bytes))}};
  });
}

std::string encode_tensors(std::span<const NamedTensor> tensors, std::string_view file_format) {
  if (file_format == "npz") return to_npz(tensors);
  if (tensors.size() != 1)
    fail(Fault::Usage, "a .{} file holds one tensor, not {}: use .npz", file_format, tensors.size());
  const Tensor& tensor = tensors.front().tensor;
  if (file_format == "npy") return to_npy(tensor);
  if (file_format == "txt") return to_text_values(tensor);
  if (file_format == "bin") return raw_values(tensor);
  fail(Fault::Usage, "tensors can be written as .npz, .npy, .txt or .bin, not as .{}", file_format);
}

}  // namespace runner
