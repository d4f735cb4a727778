// Brings a cluster on this machine to the state that `up` promises, from whatever state it is in.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/local/cluster_record.h"

namespace millrace::cli {

struct StartedCluster {
  std::filesystem::path path;  // Absolute.
  ClusterRecord record;
  std::vector<std::string> started;  // The daemons that were not running.
  std::vector<std::string> notes;    // Sentences about replaced and removed targets.
  std::string provider;              // The one that the targets use.
};

// Makes the cluster if `path` is missing or empty, starts the daemons that are not running, puts an
// empty target in the place of each whose directory is gone, and returns once metad counts every
// target as up. An error has a line for each daemon that failed. The others are then left running,
// unless the cluster is new.
absl::StatusOr<StartedCluster> StartCluster(const std::filesystem::path& path,
                                            const ClusterWishes& wishes);

}  // namespace millrace::cli
