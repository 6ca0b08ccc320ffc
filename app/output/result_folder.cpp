#include "app/output/result_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <thread>
#include <utility>

#include "core/base/text.h"
#include "tasks/files/file.h"
#include "tasks/files/json.h"
#include "tasks/limits.h"

namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr const char* kManifestName = ".runner.json";

/// Keeps distinct names distinct, and holds no separator.
std::string as_file_name(std::string_view text) {
  std::string name;
  for (const unsigned char letter : text) {
    name += std::isalnum(letter) != 0 || letter == '_' || letter == '-' ? std::string(1, letter)
                                                                        : format("%{:02X}", letter);
  }
  return name;
}

/// Null if no run has filled it in yet, or if it is damaged and `must_be_whole` allows that.
Json read_manifest(const fs::path& path, bool must_be_whole) {
  try {
    const std::string text = read_file(path, kMaxSettingsFileBytes);
    if (text.empty()) return {};
    Json manifest = parse_json(text);
    require(manifest.is_object() && manifest["version"] == kManifestVersion && manifest["settings"].is_object(),
            "not a record of settings that this runner can read");
    return manifest;
  } catch (const Error& error) {
    if (must_be_whole) throw error.about(path.string());
    return {};
  }
}

/// The first release noted labels by a digest that differs from run to run, so it shows only that there were some.
bool is_bare_digest(const Json& value) {
  return value.is_string() && value.get<std::string>().find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string differences(Json before, const Json& now, bool resume) {
  std::vector<std::string> changes;
  for (const auto& entry : now.items()) {
    const Json& was = before[entry.key()];
    const bool may_be_same = resume && entry.key() == "labels" && entry.value() != "none" && is_bare_digest(was);
    if (was == entry.value() || may_be_same) continue;
    changes.push_back(
        format("{} was {} and is now {}", entry.key(), trim(json_line(was)), trim(json_line(entry.value()))));
  }
  for (const auto& entry : before.items()) {
    if (!now.contains(entry.key())) changes.push_back(format("{} was {}", entry.key(), trim(json_line(entry.value()))));
  }
  return join(changes, "; ");
}

bool has_other_files(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(folder, ignored),
                             [](const fs::directory_entry& entry) { return entry.path().filename() != kManifestName; });
}

}  // namespace

ResultFolder::ResultFolder(fs::path folder, const FolderSettings& settings, bool resume) : folder_(std::move(folder)) {
  make_folders(folder_);
  const fs::path path = folder_ / kManifestName;
  manifest_ = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
  const int cause = errno;
  if (manifest_ < 0) manifest_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);  // Enough to share another user's folder.
  require(manifest_ >= 0, "can't write {}: {}", path.string(), std::strerror(cause));
  try {
    adopt(settings, resume);
  } catch (...) {
    close(manifest_);
    throw;
  }
}

ResultFolder::~ResultFolder() {
  close(manifest_);
}

/// Every run holds a shared lock on the manifest, and changing it takes an exclusive one. It is written in place, since
/// a lock belongs to a file and not to its name.
void ResultFolder::adopt(const FolderSettings& settings, bool resume) {
  // Runs that start together each hold the shared lock for a moment, so one refusal proves nothing.
  constexpr int kAttempts = 20;
  constexpr std::chrono::milliseconds kPause{25};
  const fs::path path = folder_ / kManifestName;
  // Parsed again, so that text which is not UTF-8 compares as it will be stored.
  Json ours = parse_json(json_line({{"version", kManifestVersion}, {"settings", settings}}));
  bool alone = false;
  for (int attempt = 0;; ++attempt) {
    if (!alone) flock(manifest_, LOCK_SH);
    Json found = read_manifest(path, resume);
    const bool was_used = found.is_object();
    const std::string changes = was_used ? differences(found["settings"], ours["settings"], resume) : "it names none";
    if (changes.empty() && !alone) {
      std::error_code ignored;
      if (found["replaces_others"] != false) valid_from_ = fs::last_write_time(path, ignored);
      return;
    }
    if (was_used && resume && !changes.empty()) {
      fail(Fault::Usage,
           "can't resume: the results in {} were made with other settings: {}. Use another folder, or leave out "
           "--resume",
           folder_.string(), changes);
    }
    if (std::exchange(alone, false)) {
      if (changes.empty()) continue;
      is_new_ = !was_used;
      ours["replaces_others"] = has_other_files(folder_);
      const std::string text = json_line(ours);
      const bool written = ftruncate(manifest_, 0) == 0 &&
                           pwrite(manifest_, text.data(), text.size(), 0) == std::ssize(text) &&
                           close(dup(manifest_)) == 0;
      require(written, "can't write {}: {}", path.string(), std::strerror(errno));
      continue;
    }
    if (attempt >= kAttempts) {
      fail(Fault::Usage, "another run is writing into {} with other settings: {}. Use another folder, or wait for it",
           folder_.string(), changes);
    }
    flock(manifest_, LOCK_UN);
    alone = flock(manifest_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;  // Some file systems have no locks.
    if (!alone) std::this_thread::sleep_for(kPause);
  }
}

fs::path result_path(fs::path stem, std::string_view tensor, std::string_view format) {
  if (!tensor.empty()) stem += '.' + as_file_name(tensor);
  return (stem += '.') += format;
}

bool ResultFolder::holds(const fs::path& result) const {
  std::error_code error;
  // A power cut can leave a renamed file empty.
  if (fs::file_size(result, error) == 0 || error) return false;
  return !valid_from_ || fs::last_write_time(result, error) >= *valid_from_;
}

}  // namespace runner
