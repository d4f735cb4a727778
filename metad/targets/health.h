// Judges the cluster's health from the facts, and words its problems and warnings.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "metad/targets/census.h"
#include "metad/targets/target_table.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Adds to a status that has its `root_layout` and `work`.
void AssessHealth(std::span<const Target> targets, const BlobCounts& blobs, const Store& store,
                  proto::ClusterStatus& status);

// For a metad without standbys. The status has its `last_backup`.
void AssessBackup(int64_t now, proto::ClusterStatus& status);

}  // namespace millrace::metad
