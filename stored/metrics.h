#pragma once

#include "common/monitoring/page.h"
#include "stored/serve/service.h"

namespace millrace::stored {

// The metrics of a target. It never touches the drive.
void CollectMetrics(const Service& service, monitoring::Page& page);

}  // namespace millrace::stored
