#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace runner {

/// What went wrong. The values are the process's exit codes.
enum class Fault {
  Mismatch = 1,  ///< Wrong or non-finite numbers.
  Usage = 2,
  BadInput = 3,     ///< A model or input that is bad or past a limit, or an output that can't be written.
  Unsupported = 4,  ///< A valid model that we can't run.
  NoDevice = 5,
  DeviceFailed = 6,  ///< Lost, timed out or out of memory.
  SomeItemsFailed = 7,
  Internal = 70,
};

/// The end of a message, where it points to a setting. Each front end spells settings in its own way.
struct Advice {
  std::string setting;  ///< As "max_memory".
  std::string text;     ///< With its own punctuation, and {} where the setting goes: "; raise {}".
};

/// The one exception that leaves the library, beside `std::bad_alloc`.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& cause, const Advice& advice = {});

  Fault fault() const { return fault_; }
  bool has_advice() const { return setting_length_ > 0; }
  /// As `what`, with the setting as `spell` writes it.
  std::string message(const std::function<std::string(std::string_view)>& spell) const;
  /// The same error, with `subject` (a file, a node) in front.
  Error about(std::string_view subject) const;

 private:
  Fault fault_;
  std::size_t setting_start_ = 0, setting_length_ = 0;  ///< In `what`.
};

/// A failure that the next item of a dataset would meet too, such as a full disk.
class LastingError : public Error {
 public:
  explicit LastingError(const Error& error) : Error(error) {}
  explicit LastingError(const std::string& cause) : Error(Fault::BadInput, cause) {}
};

/// Where the library sends a line of text, since it prints nothing itself. It may be called from any thread.
using Listener = std::function<void(const std::string&)>;
/// Hears how long work gets on. Its last call for each activity has `done` equal to `total`.
using ProgressListener = std::function<void(std::string_view activity, std::int64_t done, std::int64_t total)>;

}  // namespace runner
