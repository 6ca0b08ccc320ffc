#include <csignal>
#include <new>

#include "app/commands.h"
#include "app/flags/parse.h"
#include "app/log.h"
#include "app/scratch_folder.h"
#include "app/spelling.h"
#include "core/base/error.h"

namespace runner {
namespace {

/// A closed pipe ends the process in silence, as it does any filter. Holding the signal back lets the failed write
/// unwind the stack first, so that partial files are removed.
class DeferredPipeSignal {
 public:
  DeferredPipeSignal() {
    sigset_t pipe_signal;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before_);
  }
  ~DeferredPipeSignal() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  DeferredPipeSignal(const DeferredPipeSignal&) = delete;
  DeferredPipeSignal& operator=(const DeferredPipeSignal&) = delete;

 private:
  sigset_t before_{};
};

int dispatch(const Options& options) {
  switch (options.command) {
    case Command::Run: return run_command(options);
    case Command::Info: return info_command(options);
    case Command::Bench: return bench_command(options);
    case Command::Check: return check_command(options);
    case Command::Devices: return devices_command(options);
    case Command::Doctor: return doctor_command(options);
  }
  fail(Fault::Internal, "there is no such command");
}

std::optional<Options> read_options(const std::vector<std::string>& arguments) {
  try {
    return parse_command_line(arguments);
  } catch (const Error& error) {
    report_usage_error(arguments, error);
    throw;
  }
}

int report(Fault fault, std::string_view message) {
  log_message(LogLevel::Error, message);
  return static_cast<int>(fault);
}

}  // namespace
}  // namespace runner

int main(int count, char** arguments) {
  using namespace runner;
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit is then an error from write, as a full disk is.
  try {
    const std::optional<Options> options = read_options({arguments + 1, arguments + count});
    if (!options) return 0;
    set_log_level(options->verbose ? LogLevel::Detail : options->quiet ? LogLevel::Warning : LogLevel::Note);
    provide_driver_scratch_folder();
    const DeferredPipeSignal deferred;
    return dispatch(*options);
  } catch (const Error& error) {
    return report(error.fault(), explain(error));
  } catch (const std::bad_alloc&) {
    return report(Fault::DeviceFailed, "out of host memory");
  } catch (const std::exception& error) {
    return report(Fault::Internal, format("internal error: {}", error.what()));
  }
}
