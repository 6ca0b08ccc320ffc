#pragma once

#include "app/options.h"

// Each command returns its exit code, or throws an `Error`.
namespace runner {

int run_command(const Options& options);
int info_command(const Options& options);

}  // namespace runner
