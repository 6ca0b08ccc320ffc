#include "tasks/image/frames.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "tasks/image/formats.h"
#include "tasks/image/y4m.h"
#include "tasks/limits.h"

namespace runner {
namespace {

constexpr std::size_t kMostPadding = 16;

/// The sizes in bytes of the pictures after the first, from the content of an MPF segment.
std::vector<std::size_t> appended_sizes(std::string_view index) {
  constexpr std::uint32_t kCountTag = 0xb001, kEntriesTag = 0xb002;
  constexpr std::size_t kEntryBytes = 16, kMostPictures = 64;
  const std::size_t count = std::min<std::size_t>(tagged_number(index, kCountTag), kMostPictures);
  const std::size_t entries = tagged_number(index, kEntriesTag);
  std::vector<std::size_t> sizes;
  for (std::size_t i = 1; i < count && entries + (i + 1) * kEntryBytes <= index.size(); ++i) {
    sizes.push_back(read_unsigned(index.substr(entries + i * kEntryBytes + 4, 4), index.starts_with("MM")));
  }
  return sizes;
}

}  // namespace

std::string_view FrameSplitter::format_of(std::string_view start) {
  return is_jpeg(start) ? "jpg" : is_png(start) ? "png" : start.starts_with(kY4mSignature) ? "y4m" : "";
}

std::optional<std::string> FrameSplitter::next(bool ended) {
  while (std::optional<std::string> picture = next_picture(ended)) {
    const std::size_t index_at = std::min(std::exchange(index_at_, 0), picture->size());
    // An editor may have stripped what a photo announces, so the first must have its size. Pillow misstates the others.
    const auto fits = [&](std::size_t size) {
      return size >= picture->size() && size < picture->size() + kMostPadding;
    };
    if (std::ranges::any_of(appended_, fits)) to_drop_ = std::exchange(appended_, {}).size();
    if (to_drop_ > 0 && index_at == 0) {
      --to_drop_;
      continue;
    }
    to_drop_ = 0;
    appended_ = appended_sizes(index_at > 0 ? std::string_view(*picture).substr(index_at) : "");
    return picture;
  }
  return std::nullopt;
}

std::optional<std::string> FrameSplitter::next_picture(bool ended) {
  // Cameras pad their frames.
  if (scanned_ == 0) pending_.erase(0, pending_.find_first_not_of(std::string_view("\0\r\n", 3)));
  if (pending_.starts_with(kY4mSignature) && pending_.find('\n') != std::string::npos) {
    const std::size_t line = pending_.find('\n');
    y4m_frame_bytes_ = parse_y4m_header(std::string_view(pending_).substr(0, line)).frame_bytes();
    y4m_header_ = pending_.substr(0, line + 1);
    pending_.erase(0, line + 1);
  }
  const bool in_video = !y4m_header_.empty() && pending_.starts_with("FRAME");
  if (pending_.empty() || (pending_.size() < kSignatureBytes && !ended && !in_video)) return std::nullopt;
  const std::string_view kind = format_of(pending_);
  require(in_video || !kind.empty(), "what follows is no JPEG, PNG or Y4M frame");

  std::optional<std::size_t> length = in_video        ? y4m_length()
                                      : kind == "jpg" ? jpeg_length()
                                      : kind == "png" ? png_length()
                                                      : std::nullopt;
  if (!length && ended) length = pending_.size();
  require(length || std::ssize(pending_) <= kMaxPictureFileBytes, "a frame has no end");
  if (!length) return std::nullopt;
  std::string frame = in_video ? y4m_header_ : "";
  frame.append(pending_, 0, *length);
  pending_.erase(0, *length);
  scanned_ = 0;
  return frame;
}

/// Segments are skipped by their lengths, since one may hold a whole thumbnail. Coded data holds no marker.
std::optional<std::size_t> FrameSplitter::jpeg_length() {
  constexpr std::uint8_t kFirstWithLength = 0xc0, kFirstRestart = 0xd0, kStart = 0xd8, kEnd = 0xd9, kFill = 0xff;
  const std::string_view bytes = pending_;
  for (scanned_ = std::max<std::size_t>(scanned_, 2); scanned_ < bytes.size();) {
    scanned_ = std::min(bytes.find('\xff', scanned_), bytes.size());
    if (scanned_ + 2 > bytes.size()) break;
    const auto marker = static_cast<std::uint8_t>(bytes[scanned_ + 1]);
    if (marker == kEnd) return scanned_ + 2;
    if (marker == kStart) return scanned_;  // This one lacks its end.
    if (marker < kFirstWithLength || marker == kFill || (marker >= kFirstRestart && marker < kStart)) {
      ++scanned_;
    } else {
      if (scanned_ + 8 > bytes.size()) break;
      if (bytes.substr(scanned_ + 4, 4) == std::string_view("MPF\0", 4)) index_at_ = scanned_ + 8;
      scanned_ += 2 + read_unsigned(bytes.substr(scanned_ + 2, 2), true);
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> FrameSplitter::png_length() {
  const std::string_view bytes = pending_;
  for (scanned_ = std::max(scanned_, kPngSignatureBytes); scanned_ + kPngChunkFraming <= bytes.size();) {
    if (bytes.substr(scanned_ + 4, 4) == "IEND") return scanned_ + kPngChunkFraming;
    scanned_ += kPngChunkFraming + read_unsigned(bytes.substr(scanned_, 4), true);
  }
  return std::nullopt;
}

std::optional<std::size_t> FrameSplitter::y4m_length() {
  const std::size_t line = pending_.find('\n');
  if (line == std::string::npos || line + 1 + y4m_frame_bytes_ > pending_.size()) return std::nullopt;
  return line + 1 + y4m_frame_bytes_;
}

}  // namespace runner
