#pragma once

#include "core/base/fault.h"

namespace runner {

/// Shows on a terminal what the device is busy with, from a second after the start on. Elsewhere it is null.
ProgressListener show_long_waits();

}  // namespace runner
