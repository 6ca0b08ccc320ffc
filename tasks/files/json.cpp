#include "tasks/files/json.h"

#include "core/base/error.h"
#include "core/base/text.h"
#include "tasks/limits.h"

namespace runner {

Json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    require(depth <= kMaxJsonDepth, "JSON is nested past the limit of {} levels", kMaxJsonDepth);
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // After the library's own code, in brackets.
    fail(Fault::BadInput, "not valid JSON: {}", message.substr(message.find("] ") + 2, 200));
  }
}

std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string valid_utf8(const std::string& text) {
  return parse_json(json_line(text)).get<std::string>();
}

Json json_number(float value) {
  return std::isfinite(value) ? Json(*parse_number(format("{}", value))) : Json();
}

}  // namespace runner
