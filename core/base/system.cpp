#include "core/base/system.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <thread>

namespace runner {

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::max(1U, std::thread::hardware_concurrency());
  return CPU_COUNT(&allowed);
}

void prefer_huge_pages(std::span<std::byte> memory) {
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
}

void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

void release_freed_memory() {
  malloc_trim(0);
}

void set_file_attribute(int descriptor, const char* name, std::string_view value) {
  fsetxattr(descriptor, name, value.data(), value.size(), 0);
}

std::optional<std::string> file_attribute(const char* path, const char* name) {
  std::array<char, 256> buffer{};
  const ssize_t length = getxattr(path, name, buffer.data(), buffer.size());
  return length < 0 ? std::nullopt : std::optional(std::string(buffer.data(), length));
}

}  // namespace runner
