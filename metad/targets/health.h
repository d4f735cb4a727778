// Judges the cluster's health from the facts, and words its problems and warnings.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "metad/targets/census.h"
#include "metad/targets/target_table.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Adds to a status that has its `root_layout`, `work` and `last_backup`.
void AssessHealth(std::span<const Target> targets, const BlobCounts& blobs, const Store& store,
                  int64_t now, proto::ClusterStatus& status);

}  // namespace millrace::metad
