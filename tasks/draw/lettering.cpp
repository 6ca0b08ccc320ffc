#include "tasks/draw/lettering.h"

#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb_easy_font.h>
#include <stb_truetype.h>
#include <unicode/ubidi.h>
#include <unicode/ushape.h>
#include <unicode/ustring.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "core/base/fault.h"
#include "tasks/files/file.h"

namespace runner {
namespace {

constexpr int kSideMargin = 2;  ///< In strokes.
constexpr std::int64_t kMaxFontBytes = std::int64_t{1} << 28;

Picture letter_ascii(std::string text, int unit) {
  Picture ink = Picture::blank((stb_easy_font_width(text.data()) + 2 * kSideMargin) * unit, kLineHeight * unit, 1);
  struct Corner {
    float x, y, unused[2];
  };
  constexpr std::size_t kCornersPerLetter = 64;
  std::vector<Corner> corners(text.size() * kCornersPerLetter);
  const int strokes = stb_easy_font_print(kSideMargin, 2, text.data(), nullptr, corners.data(),
                                          static_cast<int>(corners.size() * sizeof(Corner)));
  const auto place = [&](float offset, int limit) { return std::min(static_cast<int>(offset) * unit, limit); };
  for (int i = 0; i < strokes; ++i) {
    const Corner &from = corners[4 * i], &to = corners[4 * i + 2];
    for (int y = place(from.y, ink.height); y < place(to.y, ink.height); ++y) {
      std::uint8_t* row = &ink.pixels[y * ink.width];
      std::fill(row + place(from.x, ink.width), row + place(to.x, ink.width), 255);
    }
  }
  return ink;
}

/// From left to right as they are seen, with Arabic letters in the forms that join.
std::vector<UChar32> in_visual_order(const std::string& text) {
  const auto room = static_cast<std::int32_t>(text.size() + 1);
  std::vector<UChar> stored(room), joined(room), seen(room);
  std::vector<UChar32> letters(room);
  UErrorCode status = U_ZERO_ERROR;  // After a failure, each call does nothing.
  std::int32_t length = 0;
  u_strFromUTF8WithSub(stored.data(), room, &length, text.data(), room - 1, 0xFFFD, nullptr, &status);
  length = u_shapeArabic(stored.data(), length, joined.data(), room,
                         U_SHAPE_LETTERS_SHAPE | U_SHAPE_PRESERVE_PRESENTATION, &status);
  const std::unique_ptr<UBiDi, decltype(&ubidi_close)> paragraph(ubidi_open(), ubidi_close);
  ubidi_setPara(paragraph.get(), joined.data(), length, UBIDI_DEFAULT_LTR, nullptr, &status);
  length = ubidi_writeReordered(paragraph.get(), seen.data(), room, UBIDI_DO_MIRRORING | UBIDI_REMOVE_BIDI_CONTROLS,
                                &status);
  u_strToUTF32(letters.data(), room, &length, seen.data(), length, &status);
  letters.resize(U_SUCCESS(status) ? length : 0);
  return letters;
}

/// The fonts of some folders. Each is opened when the ones before it lack a letter.
class FontShelf {
 public:
  explicit FontShelf(std::span<const std::filesystem::path> folders) {
    namespace fs = std::filesystem;
    for (const fs::path& folder : folders) {
      std::error_code error;
      for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error), end;
           !error && entry != end; entry.increment(error)) {
        const std::string extension = extension_of(entry->path());
        if (extension == "ttf" || extension == "otf" || extension == "ttc") fonts_.push_back({entry->path()});
      }
    }
    // Plain faces come first: those without serifs, and of a family the regular one, or the one with the shortest name.
    std::ranges::sort(fonts_, {}, [](const Font& font) {
      const std::string name = font.path.stem().string();
      const std::size_t length = std::min(name.find("-Regular"), name.size());
      return std::tuple(name.find("Sans") == std::string::npos, length, font.path);
    });
  }

  const stbtt_fontinfo* font_with(UChar32 letter) {
    for (Font& font : fonts_) {
      if (!font.is_usable) font.is_usable = font.open();
      if (*font.is_usable && stbtt_FindGlyphIndex(&font.info, letter) != 0) return &font.info;
    }
    return nullptr;
  }

 private:
  struct Font {
    std::filesystem::path path;
    std::optional<bool> is_usable;
    FileContent file;
    stbtt_fontinfo info{};

    bool open() try {
      constexpr std::size_t kSmallestFont = 256;
      file = FileContent(path, kMaxFontBytes);
      if (file.bytes.size() < kSmallestFont) return false;
      const auto* bytes = reinterpret_cast<const unsigned char*>(file.bytes.data());
      const int start = stbtt_GetFontOffsetForIndex(bytes, 0);
      return start >= 0 && stbtt_InitFont(&info, bytes, start) != 0;
    } catch (const Error&) {
      return false;
    }
  };
  std::vector<Font> fonts_;
};

struct Glyph {
  const stbtt_fontinfo* font;
  UChar32 letter;
  float scale;
  int left;  ///< Of the pen.
};

void add_ink(Picture& ink, const Glyph& glyph, int baseline) {
  int width = 0, height = 0, left = 0, top = 0;
  unsigned char* levels =
      stbtt_GetCodepointBitmap(glyph.font, glyph.scale, glyph.scale, glyph.letter, &width, &height, &left, &top);
  left += glyph.left;
  top += baseline;
  for (int y = std::max(top, 0); levels != nullptr && y < std::min(top + height, ink.height); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + width, ink.width); ++x) {
      std::uint8_t& level = ink.pixels[y * ink.width + x];
      level = std::max(level, levels[(y - top) * width + x - left]);
    }
  }
  stbtt_FreeBitmap(levels, nullptr);
}

}  // namespace

std::optional<Picture> letter(const std::string& text, int unit, std::span<const std::filesystem::path> font_folders) {
  if (std::ranges::all_of(text, [](char each) { return each >= ' ' && each <= '~'; })) return letter_ascii(text, unit);

  // Listing and opening fonts is slow, so it is done once in a process.
  static std::mutex mutex;
  static std::map<std::vector<std::filesystem::path>, FontShelf> shelves;
  const std::lock_guard lock(mutex);
  FontShelf& shelf = shelves.try_emplace({font_folders.begin(), font_folders.end()}, font_folders).first->second;

  constexpr float kEm = 9.5F, kBaseline = 9.25F;  // In strokes.
  std::vector<Glyph> glyphs;
  float pen = kSideMargin * unit;
  for (const UChar32 each : in_visual_order(text)) {
    const stbtt_fontinfo* font = shelf.font_with(each);
    if (font == nullptr) return std::nullopt;
    glyphs.push_back(
        {font, each, stbtt_ScaleForMappingEmToPixels(font, kEm * unit), static_cast<int>(std::lround(pen))});
    int advance = 0;
    stbtt_GetCodepointHMetrics(font, each, &advance, nullptr);
    pen += advance * glyphs.back().scale;
  }
  Picture ink = Picture::blank(std::lround(pen) + kSideMargin * unit, kLineHeight * unit, 1);
  for (const Glyph& glyph : glyphs) add_ink(ink, glyph, static_cast<int>(kBaseline * unit));
  return ink;
}

}  // namespace runner
