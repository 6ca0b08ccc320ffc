#pragma once

#include "tasks/heads/layout.h"

// A detector's tail. The device finds each candidate's best class and score, decodes distances from their bins, and
// picks the candidates that may pass the threshold. The host sees only those, and the few whose extreme values tell
// how boxes and scores are coded.
namespace runner {

/// Points a layout's fields at the results of `add_detection_tail`.
void follow_tail(DetectorLayout& layout, std::span<const Tensor> reduced, double confidence);

}  // namespace runner
