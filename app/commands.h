#pragma once

#include "app/options.h"

// Each command returns its exit code, or throws an `Error`.
namespace runner {

int run_command(const Options& options);
int info_command(const Options& options);
int bench_command(const Options& options);
int check_command(const Options& options);
int devices_command(const Options& options);
int doctor_command(const Options& options);

}  // namespace runner
