#pragma once

#include "blob/memory_budget.h"
#include "blob/targets.h"
#include "client/cache/stored_read.h"
#include "client/files/allocations.h"
#include "client/jobs/job_meter.h"
#include "client/metadata/metadata.h"

namespace millrace::client {

// What all of a client's files share, to move their contents.
struct DataPath {
  Metadata& metadata;
  blob::Targets& targets;
  Allocations& allocations;
  blob::MemoryBudget& write_behind;
  blob::MemoryBudget& read_ahead;
  JobMeter& job;                      // This process's.
  absl::Duration timeout;             // For work that no caller is waiting for.
  cache::NodeCache* cache = nullptr;  // For what users read, and not what is read to be moved.
};

}  // namespace millrace::client
