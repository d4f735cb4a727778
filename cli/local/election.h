// What `up` waits for among several metads.
#pragma once

#include "absl/status/status.h"
#include "cli/local/cluster_directory.h"
#include "common/cluster_config.h"

namespace millrace::cli {

// Starts etcd unless it runs. Returns when a metad leads, and each other that runs could take over.
absl::Status AwaitElection(const ClusterDirectory& directory, const ClusterConfig& config);

}  // namespace millrace::cli
