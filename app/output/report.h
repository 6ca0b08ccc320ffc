#pragma once

#include "tasks/heads/answer.h"

// An item's result as stdout shows it.
namespace runner {

struct Report {
  std::string input;
  std::string error;  ///< If it is set, nothing below is.
  std::span<const OutputType> types;
  std::span<const NamedTensor> outputs;  ///< Empty if they stayed on the device.
  Answer answer;
  std::span<const std::string> labels;
  std::string file;  ///< Where the result was written.
  bool resumed = false;
  bool summarise = false;  ///< Text shows each output's range.
};

std::string to_json_line(const Report& report);
/// For a dataset: the input, a tab, and the answer.
std::string to_text_line(const Report& report);
/// For a single input.
std::string to_text_tables(const Report& report);

/// Takes a line that `to_json_line` gave in an earlier run, marks it as resumed, and reads its best classes.
std::string resumed_json_line(std::string_view line, const std::string& input, Answer& answer);

}  // namespace runner
