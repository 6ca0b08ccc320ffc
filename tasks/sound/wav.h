#pragma once

#include <cstdint>
#include <vector>

#include "core/base/fault.h"

namespace runner {

struct Sound {
  std::int64_t rate = 0;  ///< In hertz.
  std::int64_t channels = 1;
  std::vector<float> samples;  ///< Interleaved, with full scale at 1.

  std::int64_t length() const { return std::ssize(samples) / channels; }
};

bool looks_like_wav(std::string_view file);
/// Reads every coding that libsndfile does. A file that is cut short is an error.
Sound decode_wav(std::string_view file);
/// As 16-bit integers, which everything plays. A sound that they would clip is written as floats, with a warning.
std::string encode_wav(const Sound& sound, const Listener& warn);

}  // namespace runner
