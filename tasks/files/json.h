#pragma once

#include <nlohmann/json.hpp>

// This header is slow to compile, so only .cpp files include it.
namespace runner {

using Json = nlohmann::ordered_json;

/// Fails with `Fault::BadInput`, saying where the text is wrong.
Json parse_json(std::string_view text);
/// One line with its line feed. Bytes that are not UTF-8 become U+FFFD.
std::string json_line(const Json& value);
/// The text as `json_line` would store it.
std::string valid_utf8(const std::string& text);
/// A float with the digits that it has, and not those of the nearest double. Not finite gives null.
Json json_number(float value);

}  // namespace runner
