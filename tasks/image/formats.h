#pragma once

#include "tasks/image/picture.h"

// The decoders behind `decode_picture`.
namespace runner {

inline constexpr std::size_t kPngSignatureBytes = 8;
inline constexpr std::size_t kPngChunkFraming = 12;  ///< Its length, its type and its checksum.

bool is_jpeg(std::string_view file);
bool is_png(std::string_view file);

Picture decode_jpeg(std::string_view file);
Picture decode_webp(std::string_view file);
Picture decode_tiff(std::string_view file);
/// PNG, BMP, GIF, TGA, PSD, HDR, and binary PGM and PPM.
Picture decode_with_stb(std::string_view file);

std::string encode_jpeg(const Picture& picture);
/// The pixels as they look in front of white.
std::vector<std::uint8_t> opaque_pixels(const Picture& picture);

/// Takes pixels of 1 to 4 channels. With 2 or 4, the last is alpha.
Picture from_interleaved(const std::uint8_t* pixels, int width, int height, int channels);

/// A number from the first directory of a block in TIFF's layout, as EXIF's and MPF's are. 0 if it isn't there.
std::uint32_t tagged_number(std::string_view block, std::uint32_t tag);
/// Reads an EXIF block, with or without its "Exif" prefix. As in viewers, a damaged block means upright.
int exif_orientation(std::string_view exif);

/// An unsigned integer of up to four bytes.
std::uint32_t read_unsigned(std::string_view bytes, bool big_endian);

}  // namespace runner
