#pragma once

#include <span>

#include "formats/mnn/fields.h"

namespace runner::from_mnn {

/// The root of a file whose every table and list lies inside it. Otherwise it fails, saying what the file is instead.
const mnn::Net& verified_net(std::span<const std::byte> bytes);

/// The file's free-form metadata, or null if it has none that verifies.
const mnn::Attributes* verified_metadata(const mnn::Net& net);

}  // namespace runner::from_mnn
