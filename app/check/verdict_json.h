#pragma once

#include "app/check/verdict.h"
#include "tasks/files/json.h"

namespace runner {

Json to_json(const Verdict& verdict);

}  // namespace runner
