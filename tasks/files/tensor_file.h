#pragma once

#include <filesystem>

#include "tasks/files/npy.h"

namespace runner {

/// The same values as another type. Fails if one would change, other than by rounding to a float.
Tensor converted(const Tensor& tensor, DType dtype);

/// Numbers between spaces, commas, semicolons or line breaks, as a flat tensor.
Tensor parse_text_values(std::string_view text, DType dtype);
/// Why the text may hold another number of values than that reads. Empty if it can't.
std::string doubt_about_commas(std::string_view text, DType dtype);
/// One line for each row of the last axis.
std::string to_text_values(const Tensor& tensor);

/// Reads an .npz, or else an .npy as one array with no name. Errors name the file.
std::vector<NamedTensor> read_arrays(const std::filesystem::path& path);

/// A file's content, in the format "npz", or "npy", "txt" or "bin" for a single tensor.
std::string encode_tensors(std::span<const NamedTensor> tensors, std::string_view file_format);

}  // namespace runner
