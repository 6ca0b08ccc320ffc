#pragma once

#include "tasks/files/json.h"
#include "tasks/verify/verdict.h"

namespace runner {

Json to_json(const Verdict& verdict);

}  // namespace runner
