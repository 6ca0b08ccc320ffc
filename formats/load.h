#pragma once

#include "core/model/model.h"

namespace runner {

/// The content tells the format. Fails with `Fault::BadInput`, naming the file and the cause. Unsupported ops are
/// listed in the summary, not refused.
ModelPtr load_model(const std::filesystem::path& path, const LoadOptions& options = {});
/// A model in memory can have no side files.
ModelPtr model_from_bytes(std::vector<std::byte> bytes, const LoadOptions& options = {});

}  // namespace runner
