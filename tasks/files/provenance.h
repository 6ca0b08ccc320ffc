#pragma once

#include <filesystem>
#include <string>

// Whether a result is still that of its input. Each result carries a stamp of the input as it was read, in an extended
// attribute. So the two appear by one rename, shards share no journal, and a folder holds nothing but results.
namespace runner {

inline constexpr const char* kStampAttribute = "user.runner.input";

/// Stands for a file's content, and for its size and times. Empty if it isn't a regular file that can be read.
std::string stamp_of(const std::filesystem::path& input);

/// The input is read only if its size or times have changed. A result may have no stamp, since some file systems and
/// most ways of copying drop it. It then counts if it is newer than the last change to the input.
bool is_result_of(const std::filesystem::path& result, const std::filesystem::path& input);

}  // namespace runner
