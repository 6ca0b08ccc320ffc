#include "tasks/sound/wav.h"

#include <dlfcn.h>
#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/base/error.h"
#include "core/graph/tensor.h"

namespace runner {
namespace {

/// libsndfile comes only as a shared library. It is opened on first use, so that nothing but sound needs it.
template <typename Function>
Function* sndfile(const char* name) {
  static void* const library = dlopen("libsndfile.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) throw LastingError("sound needs libsndfile.so.1: install libsndfile1, or libsndfile");
  return reinterpret_cast<Function*>(function);
}
#define SNDFILE_FUNCTION(name) sndfile<decltype(name)>(#name)

using SoundHandle = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

/// A file in memory, as libsndfile reads and writes it.
struct MemoryFile {
  std::string bytes;
  sf_count_t position = 0;

  /// Null if libsndfile refuses it.
  SoundHandle open(int mode, SF_INFO& info) {
    SF_VIRTUAL_IO io{length, seek, read, write, tell};
    return {SNDFILE_FUNCTION(sf_open_virtual)(&io, mode, &info, this), SNDFILE_FUNCTION(sf_close)};
  }

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).position; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_CUR ? tell(self) : whence == SEEK_END ? length(self) : 0;
    return of(self).position = std::max<sf_count_t>(origin + offset, 0);
  }
  static sf_count_t read(void* target, sf_count_t count, void* self) {
    if (tell(self) >= length(self)) return 0;
    count = static_cast<sf_count_t>(of(self).bytes.copy(static_cast<char*>(target), count, tell(self)));
    of(self).position += count;
    return count;
  }
  static sf_count_t write(const void* source, sf_count_t count, void* self) {
    of(self).bytes.resize(std::max(length(self), tell(self) + count));
    std::copy_n(static_cast<const char*>(source), count, &of(self).bytes[tell(self)]);
    of(self).position += count;
    return count;
  }
};

/// A program that writes to a pipe can't go back to fill in the size, and leaves one of at least this.
constexpr std::int64_t kPlaceholderSize = 0x7fff0000;

std::int64_t declared_data_bytes(SNDFILE* wav) {
  SF_CHUNK_INFO data{.id = "data", .id_size = 4};
  if (const SF_CHUNK_ITERATOR* chunk = SNDFILE_FUNCTION(sf_get_chunk_iterator)(wav, &data))
    SNDFILE_FUNCTION(sf_get_chunk_size)(chunk, &data);
  return data.datalen < kPlaceholderSize ? data.datalen : 0;
}

bool is_tag_chunk(std::string_view bytes) {
  return bytes.starts_with("LIST") || bytes.starts_with("id3 ") || bytes.starts_with("ID3 ");
}

}  // namespace

bool looks_like_wav(std::string_view file) {
  return file.size() >= 12 && file.substr(8, 4) == "WAVE";
}

Sound decode_wav(std::string_view file) {
  MemoryFile source{std::string(file)};
  // Other programs leave a size of 0, which libsndfile would believe.
  if (const std::size_t data = file.find("data"); data != std::string_view::npos && file.size() > data + 8 &&
                                                  file.substr(data + 4, 4) == std::string_view("\0\0\0\0", 4) &&
                                                  !is_tag_chunk(file.substr(data + 8))) {
    source.bytes.replace(data + 4, 4, 4, '\xff');
  }
  SF_INFO info{};
  const SoundHandle wav = source.open(SFM_READ, info);
  // Its reason is in a global, which another thread may have changed.
  require(wav != nullptr, "a damaged WAV, or one in an unusual coding: convert it, as ffmpeg -i in.wav out.wav does");
  require(info.frames > 0, "the WAV has no samples");
  require(info.frames <= kMaxElements / info.channels, "the WAV is past the limit of {} samples", kMaxElements);
  // libsndfile would give what is there of a file that was cut short. Going to the first sample shows where that is.
  SNDFILE_FUNCTION(sf_seek)(wav.get(), 0, SEEK_SET);
  const bool is_pcm = info.seekable != 0 && (info.format & SF_FORMAT_SUBMASK) <= SF_FORMAT_ALAW;
  require((is_pcm ? source.position : 0) + declared_data_bytes(wav.get()) <= std::ssize(file),
          "not a complete WAV: ends after {} bytes", file.size());

  Sound sound{info.samplerate, info.channels, std::vector<float>(info.frames * info.channels)};
  require(SNDFILE_FUNCTION(sf_readf_float)(wav.get(), sound.samples.data(), info.frames) == info.frames,
          "not a complete WAV, or a damaged one");
  return sound;
}

std::string encode_wav(const Sound& sound, const Listener& warn) {
  const bool as_floats = !std::ranges::all_of(sound.samples, [](float sample) { return std::abs(sample) <= 1; });
  if (as_floats && warn) warn("the sound goes beyond -1 to 1, so it is written as floats; a player may clip it");
  require((as_floats ? 4 : 2) * std::ssize(sound.samples) < kPlaceholderSize, "the sound is too long for a WAV");

  MemoryFile target;
  SF_INFO info{.samplerate = static_cast<int>(sound.rate),
               .channels = static_cast<int>(sound.channels),
               .format = SF_FORMAT_WAV | (as_floats ? SF_FORMAT_FLOAT : SF_FORMAT_PCM_16)};
  SoundHandle wav = target.open(SFM_WRITE, info);
  require(wav != nullptr, "can't encode a WAV of {} channels at {} Hz", sound.channels, sound.rate);
  // That chunk holds the time of day.
  SNDFILE_FUNCTION(sf_command)(wav.get(), SFC_SET_ADD_PEAK_CHUNK, nullptr, SF_FALSE);
  // libsndfile would round down, or else take another full scale than it does for reading.
  SNDFILE_FUNCTION(sf_command)(wav.get(), SFC_SET_NORM_FLOAT, nullptr, SF_FALSE);
  std::vector<float> samples = sound.samples;
  if (!as_floats) {
    for (float& sample : samples) sample = std::min(std::nearbyint(sample * 32768), 32767.0F);
  }
  require(SNDFILE_FUNCTION(sf_writef_float)(wav.get(), samples.data(), sound.length()) == sound.length(),
          "can't encode the WAV");
  wav.reset();  // Fills in the header.
  return std::move(target.bytes);
}

#undef SNDFILE_FUNCTION

}  // namespace runner
