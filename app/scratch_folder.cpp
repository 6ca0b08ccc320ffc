#include "app/scratch_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

namespace runner {
namespace {

constexpr const char* kVariable = "XDG_RUNTIME_DIR";

bool is_set(const char* value) {
  return value != nullptr && *value != '\0';
}

// Permissions don't tell: root passes them even where no file can be made.
bool takes_files(const std::string& folder) {
  std::string name = folder + "/runner-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) return false;
  unlink(name.c_str());
  close(file);
  return true;
}

// Another process may make it first, so only the outcome counts.
bool make_own_folder(const std::string& folder) {
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

}  // namespace

void provide_driver_scratch_folder() {
  if (const char* given = std::getenv(kVariable); is_set(given) && takes_files(given)) return;
  // A read-only container can still write to the last of these.
  for (const char* parent : std::array<const char*, 3>{std::getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
    if (!is_set(parent)) continue;
    const std::string folder = std::string(parent) + "/runner-" + std::to_string(geteuid());
    if (make_own_folder(folder) && takes_files(folder)) {
      setenv(kVariable, folder.c_str(), 1);
      return;
    }
  }
}

}  // namespace runner
