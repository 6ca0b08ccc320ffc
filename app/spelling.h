#pragma once

#include "core/base/fault.h"
#include "tasks/input/preprocessing.h"

// The library speaks of settings, and the command line of flags.
namespace runner {

/// An error's message, with the flag that would help.
std::string explain(const std::exception& error);
/// As the flags that would ask for it.
std::string as_flags(const Preprocessing& preprocessing);

}  // namespace runner
