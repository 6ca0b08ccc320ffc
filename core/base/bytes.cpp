#include "core/base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/base/error.h"

namespace runner {
namespace {

[[noreturn]] void fail_with_errno() {
  fail(Fault::BadInput, "can't be read: {}", std::generic_category().message(errno));
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

}  // namespace

Bytes map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status{};
  if (file.number < 0 || fstat(file.number, &status) != 0) fail_with_errno();
  require(!S_ISDIR(status.st_mode), "is a folder, not a file");
  require(S_ISREG(status.st_mode), "is not a regular file");

  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (start == MAP_FAILED) fail_with_errno();
  return {std::shared_ptr<void>(start, [size](void* address) { munmap(address, size); }),
          {static_cast<const std::byte*>(start), size}};
}

}  // namespace runner
