#include "tasks/sound/wav.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "core/base/error.h"

namespace runner {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint16_t kIntegerCoding = 1, kFloatCoding = 3, kExtensibleCoding = 0xfffe;

/// The start of a "fmt " chunk.
struct WavFormat {
  std::uint16_t coding, channels;
  std::uint32_t rate, bytes_per_second;
  std::uint16_t bytes_per_instant, bits;
};

template <typename T>
T field_at(std::string_view bytes, std::size_t offset) {
  require(offset + sizeof(T) <= bytes.size(), "not a complete WAV: its header is cut short");
  T value;
  std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

template <typename T>
void append_field(std::string& file, const T& value) {
  file.append(reinterpret_cast<const char*>(&value), sizeof value);
}

WavFormat parse_wav_format(std::string_view chunk) {
  constexpr std::size_t kSubformatOffset = 24;
  auto header = field_at<WavFormat>(chunk, 0);
  if (header.coding == kExtensibleCoding) header.coding = field_at<std::uint16_t>(chunk, kSubformatOffset);
  require(header.coding == kIntegerCoding || header.coding == kFloatCoding,
          "a compressed WAV (coding {:#x}) can't be read: convert it to PCM, as ffmpeg -i in.wav out.wav does",
          header.coding);
  const int size = (header.bits + 7) / 8;
  const bool known = header.coding == kFloatCoding ? size == 4 || size == 8 : size >= 1 && size <= 4;
  require(known && header.rate > 0 && header.channels > 0 && header.bytes_per_instant == size * header.channels,
          "not a valid WAV: {} channels of {} bits at {} Hz, in blocks of {} bytes", header.channels, header.bits,
          header.rate, header.bytes_per_instant);
  return header;
}

float decode_sample(std::string_view bytes, bool is_float) {
  if (is_float) return bytes.size() == 4 ? field_at<float>(bytes, 0) : static_cast<float>(field_at<double>(bytes, 0));
  // At the top of a word, every width has the same scale. Only 8 bits are unsigned.
  std::uint32_t word = 0;
  std::memcpy(&word, bytes.data(), bytes.size());
  word = (word << (32 - 8 * bytes.size())) ^ (bytes.size() == 1 ? 1U << 31 : 0);
  return static_cast<float>(std::bit_cast<std::int32_t>(word)) * 0x1p-31F;
}

/// A program that writes to a pipe can't go back to fill in the size, and leaves zero or nearly the largest one.
bool is_placeholder(std::uint32_t size) {
  return size == 0 || size >= 0x7fff0000;
}

}  // namespace

bool looks_like_wav(std::string_view file) {
  return file.size() >= 12 && file.substr(8, 4) == "WAVE";
}

Sound decode_wav(std::string_view file) {
  require(file.starts_with("RIFF") || file.starts_with("RF64"), "a big-endian WAV can't be read: convert it");
  std::optional<WavFormat> header;
  std::optional<std::string_view> data;
  std::uint64_t long_size = 0;  // RF64 gives the size of the data in a chunk of its own.
  for (std::size_t start = 12; !header || !data;) {
    const auto declared = field_at<std::uint32_t>(file, start + 4);
    const std::string_view name = file.substr(start, 4), rest = file.substr(start + 8);
    std::uint64_t size = declared;
    if (name == "fmt ") header = parse_wav_format(rest.substr(0, size));
    if (name == "ds64") long_size = field_at<std::uint64_t>(rest, 8);
    if (name == "data") {
      if (is_placeholder(declared)) size = long_size > 0 ? long_size : rest.size();
      require(size <= rest.size(), "not a complete WAV: ends after {} bytes", file.size());
      data = rest.substr(0, size);
    }
    start += 8 + size + size % 2;
  }

  const std::size_t size = header->bytes_per_instant / header->channels;
  Sound sound{.rate = header->rate, .channels = header->channels};
  sound.samples.resize(data->size() / header->bytes_per_instant * header->channels);
  require(!sound.samples.empty(), "the WAV has no samples");
  for (std::size_t i = 0; i < sound.samples.size(); ++i)
    sound.samples[i] = decode_sample(data->substr(i * size, size), header->coding == kFloatCoding);
  return sound;
}

std::string encode_wav(const Sound& sound, const Listener& warn) {
  const bool as_floats = !std::ranges::all_of(sound.samples, [](float sample) { return std::abs(sample) <= 1; });
  if (as_floats && warn) warn("the sound goes beyond -1 to 1, so it is written as floats; a player may clip it");
  const std::int64_t size = as_floats ? 4 : 2, bytes = size * std::ssize(sound.samples);
  require(bytes < 0x7fff0000, "the sound is too long for a WAV");

  std::string file = "RIFF";
  append_field(file, static_cast<std::uint32_t>(20 + sizeof(WavFormat) + bytes));
  file += "WAVEfmt ";
  append_field(file, static_cast<std::uint32_t>(sizeof(WavFormat)));
  append_field(file, WavFormat{.coding = as_floats ? kFloatCoding : kIntegerCoding,
                               .channels = static_cast<std::uint16_t>(sound.channels),
                               .rate = static_cast<std::uint32_t>(sound.rate),
                               .bytes_per_second = static_cast<std::uint32_t>(sound.rate * sound.channels * size),
                               .bytes_per_instant = static_cast<std::uint16_t>(sound.channels * size),
                               .bits = static_cast<std::uint16_t>(8 * size)});
  file += "data";
  append_field(file, static_cast<std::uint32_t>(bytes));
  for (const float sample : sound.samples) {
    if (as_floats) {
      append_field(file, sample);
    } else {
      append_field(file, static_cast<std::int16_t>(std::min(std::lround(sample * 32768), 32767L)));
    }
  }
  return file;
}

}  // namespace runner
