#pragma once

#include "tasks/input/sidecar.h"

namespace runner {

/// What a model says of itself. Ultralytics leaves JSON in `bizCode`, or Python's literals in the metadata that ONNX
/// has and MNN's converter keeps. RapidOCR leaves an alphabet there. Anything else says nothing.
ModelNotes read_metadata(const ModelSummary& summary, const Listener& warn);

}  // namespace runner
