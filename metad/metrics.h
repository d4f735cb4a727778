#pragma once

#include "common/monitoring/page.h"
#include "metad/core.h"

namespace millrace::metad {

// The metrics that only a leader has: its calls, and the cluster's health, targets and jobs.
void CollectMetrics(Core& core, monitoring::Page& page);

}  // namespace millrace::metad
