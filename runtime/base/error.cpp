#include "runtime/base/error.h"

namespace runner {

void throw_error(Fault fault, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(fault, format_arguments(pattern, arguments));
}

}  // namespace runner
