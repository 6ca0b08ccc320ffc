#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

namespace runner::from_onnx {

/// An .onnx file has no signature, so this goes by its first fields. No .mnn file starts with them.
bool starts_like_onnx(std::span<const std::byte> content);
/// `path` is empty for a model in memory.
ModelPtr read_model(Bytes content, const std::filesystem::path& path, const LoadOptions& options);

}  // namespace runner::from_onnx
