#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline std::span<const std::byte> as_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Text that is safe on one line of a terminal: control characters become escapes such as \x1b.
std::string printable(std::string_view text);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
/// Always gives one part more than there are separators.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator = ", ");
std::string_view without_byte_order_mark(std::string_view text);
/// The lines of a UTF-8 file that are not blank, without their endings, whichever system wrote them.
std::vector<std::string_view> lines_of(std::string_view text);

/// Nothing, unless all of `text` is one number.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// As "1 item" or "3 items".
std::string counted(std::int64_t count, std::string_view noun);
/// Lines with aligned columns, two spaces apart. Cells are made printable.
std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");

}  // namespace runner
