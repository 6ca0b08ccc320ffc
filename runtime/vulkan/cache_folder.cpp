#include "runtime/vulkan/cache_folder.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "core/base/format.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "runner cache 1";
/// Only files with this extension are ever removed, as users may name a folder that holds others.
constexpr std::string_view kExtension = ".runner-cache";
constexpr std::uintmax_t kLargestEntry = std::uintmax_t{64} << 20;

void remove_oldest(const fs::path& folder, std::uintmax_t capacity) {
  std::error_code error, ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == kExtension) entries.emplace_back(entry->last_write_time(ignored), entry->path());
  }
  std::sort(entries.rbegin(), entries.rend());
  std::uintmax_t total = 0;
  for (const auto& [time, path] : entries) {
    const std::uintmax_t bytes = fs::file_size(path, error);
    if (error) continue;
    total += bytes;
    if (total > capacity) fs::remove(path, ignored);
  }
}

}  // namespace

CacheFolder::CacheFolder(fs::path folder, Digest owner, std::uintmax_t capacity)
    : folder_(std::move(folder)), owner_(owner), capacity_(capacity) {}

CacheFolder::~CacheFolder() {
  if (grew_) remove_oldest(folder_, capacity_);
}

fs::path CacheFolder::path_of(Digest key) const {
  return folder_ / to_string(Hasher().add(owner_, key).finish()).append(kExtension);
}

// Drivers trust their cache data, and may crash on a flipped bit. So the header vouches for every byte.
std::string CacheFolder::header(Digest key, std::string_view bytes) const {
  const Digest content = digest_of(std::as_bytes(std::span(bytes)));
  return format("{} {}\n", kFormat, to_string(Hasher().add(owner_, key, content).finish()));
}

std::optional<std::string> CacheFolder::read(Digest key) const {
  if (!enabled()) return std::nullopt;
  const fs::path path = path_of(key);
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > kLargestEntry) return std::nullopt;

  std::string file(size, '\0');
  std::ifstream(path, std::ios::binary).read(file.data(), static_cast<std::streamsize>(size));
  const std::size_t start = file.find('\n') + 1;
  std::string bytes = file.substr(start);
  if (file.substr(0, start) != header(key, bytes)) return std::nullopt;
  return bytes;
}

bool CacheFolder::write(Digest key, std::string_view bytes) const {
  if (!enabled()) return false;
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::path path = path_of(key);
  const fs::path draft = fs::path(path).replace_extension(format("{:x}{}", std::random_device()(), kExtension));
  std::ofstream file(draft, std::ios::binary);
  file << header(key, bytes) << bytes;
  file.close();
  if (file) fs::rename(draft, path, error);
  if (!file || error) {
    fs::remove(draft, error);
    return false;
  }
  grew_ = true;
  return true;
}

}  // namespace runner
