#pragma once

#include "tasks/heads/answer.h"

namespace runner {

/// The upright picture with an answer's mask, boxes or best classes drawn on it.
Picture draw_answer(const Picture& picture, const Answer& answer, std::span<const std::string> labels);

/// Class numbers as grey levels. Instances count from 1, since 0 is then a class.
Picture plain_mask(const Mask& mask);

}  // namespace runner
