#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

// Every call that Linux or glibc has and POSIX lacks. A port to another system starts with system.cpp.
namespace runner {

/// Those that this process may run on.
unsigned usable_cores();

/// Only advice.
void prefer_huge_pages(std::span<std::byte> memory);
/// Has the allocator keep large freed blocks, so that reusing them costs no page faults. It affects the whole process.
void keep_freed_memory();
/// Returns to the system what the allocator holds spare.
void release_freed_memory();

/// Does nothing on a file system that has no extended attributes.
void set_file_attribute(int descriptor, const char* name, std::string_view value);
/// None if it is missing, or longer than a line.
std::optional<std::string> file_attribute(const char* path, const char* name);

}  // namespace runner
