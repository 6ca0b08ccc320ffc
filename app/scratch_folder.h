#pragma once

namespace runner {

/// Makes `XDG_RUNTIME_DIR` name a folder that takes files. Some builds of lavapipe keep device memory in a file there,
/// and crash if they can't create it. Their own fallback fails when two processes are the first to use it.
/// This may change the environment, so call it before any thread starts.
void provide_driver_scratch_folder();

}  // namespace runner
