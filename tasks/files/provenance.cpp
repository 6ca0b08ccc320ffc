#include "tasks/files/provenance.h"

#include <sys/stat.h>

#include <array>

#include "core/base/hash.h"
#include "core/base/system.h"
#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/limits.h"

namespace runner {
namespace {

/// Unlike the time of modification, no copy or move can set this one back.
std::pair<std::int64_t, std::int64_t> change_time(const struct stat& status) {
  return {status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

std::string outward_signs(const struct stat& status) {
  return format("{:x}", Hasher().add(status.st_ino, status.st_size, status.st_mtim, status.st_ctim).finish().low);
}

}  // namespace

std::string stamp_of(const std::filesystem::path& input) {
  struct stat status{};
  if (stat(input.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  try {
    // Short enough for an inode to hold it, so that it takes no block of its own.
    const Digest content = digest_of(as_bytes(FileContent(input, kMaxTensorFileBytes).bytes));
    return format("{:016x} {}", content.low, outward_signs(status));
  } catch (const Error&) {
    return {};  // Whoever reads it next will say why.
  }
}

bool is_result_of(const std::filesystem::path& result, const std::filesystem::path& input) {
  struct stat source{};
  struct stat made{};
  if (stat(input.c_str(), &source) != 0 || !S_ISREG(source.st_mode)) return false;
  const std::string stored = file_attribute(result.c_str(), kStampAttribute).value_or("");
  if (stored.empty()) return stat(result.c_str(), &made) == 0 && change_time(source) < change_time(made);

  const std::vector<std::string_view> stamp = split(stored, ' ');
  return stamp.back() == outward_signs(source) || stamp_of(input).starts_with(format("{} ", stamp.front()));
}

}  // namespace runner
