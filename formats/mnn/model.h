#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

namespace runner::from_mnn {

/// `path` is where `content` came from, and is empty for a model in memory.
ModelPtr read_model(Bytes content, const std::filesystem::path& path, const LoadOptions& options);

}  // namespace runner::from_mnn
