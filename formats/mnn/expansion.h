#pragma once

#include <span>

#include "formats/mnn/fields.h"

// A FlatBuffer can point to one list, string or table any number of times, so its size says little about the work of
// reading it. These count every use.
namespace runner::from_mnn {

/// Fails if the file comes to far more than its size, which even the verifier would take long over. False if it is
/// not a sound FlatBuffer.
bool check_expansion(std::span<const std::byte> file);

/// The bytes of all the lists and strings of an op in a verified file.
Index expanded_bytes(std::span<const std::byte> file, const mnn::Op& op);

}  // namespace runner::from_mnn
