#pragma once

#include <cstdint>

// Limits on input files. Each is checked against what a file's header claims, before memory is set aside for it.
namespace runner {

inline constexpr std::int64_t kMaxPicturePixels = std::int64_t{1} << 28;  ///< 16384 x 16384.
inline constexpr std::int64_t kMaxPictureFileBytes = std::int64_t{1} << 30;
inline constexpr int kMaxJpegScans = 500;  ///< Each scan of a progressive file is a pass over the picture.
inline constexpr std::int64_t kMaxSampleRate = 10'000'000;

/// For one tensor file, and for all the arrays of an .npz once unpacked.
inline constexpr std::int64_t kMaxTensorFileBytes = std::int64_t{1} << 31;
inline constexpr std::int64_t kMaxNpzArrays = 65536;

inline constexpr std::int64_t kMaxListFileBytes = std::int64_t{1} << 32;      ///< Lists and truth files.
inline constexpr std::int64_t kMaxSettingsFileBytes = std::int64_t{1} << 23;  ///< Sidecars and label files.
inline constexpr int kMaxJsonDepth = 32;

}  // namespace runner
