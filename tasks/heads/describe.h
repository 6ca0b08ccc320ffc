#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tasks/heads/answer.h"

// An answer as JSON, and as text.
namespace runner {

/// An object with a field for each part that the answer has, such as "top" or "detections". Pixels are left out.
nlohmann::ordered_json answer_json(const Answer& answer, std::span<const std::string> labels);

/// A row for each class, box or line, with a cell for each of its parts.
std::vector<std::vector<std::string>> answer_rows(const Answer& answer, std::span<const std::string> labels);

}  // namespace runner
