#pragma once

#include "app/options.h"

namespace runner {

/// Gives nothing if it has answered `--help` or `--version`. Fails with `Fault::Usage`.
std::optional<Options> parse_command_line(std::vector<std::string> arguments);

}  // namespace runner
