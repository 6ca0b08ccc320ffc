#pragma once

#include <exception>
#include <span>

#include "app/options.h"

// Each command returns its exit code, or throws an `Error`.
namespace runner {

int run_command(const Options& options);
int info_command(const Options& options);
int bench_command(const Options& options);
int check_command(const Options& options);
int devices_command(const Options& options);
int doctor_command(const Options& options);

/// For a command line that can't be parsed: an earlier report that its --junit names is replaced by this error.
void report_usage_error(std::span<const std::string> arguments, const std::exception& error);

}  // namespace runner
