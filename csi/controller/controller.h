// The part of the driver that makes volumes and snapshots. One runs in a cluster, and it alone has
// the cluster's key. Each call connects anew, so it does not matter whether metad is there at the
// start.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "common/cluster_config.h"

namespace millrace::csi {

// `root` is the directory of the cluster under which the volumes lie. Returns on a stop signal.
absl::Status ServeController(const std::filesystem::path& socket, const ClusterConfig& cluster,
                             const std::string& root);

}  // namespace millrace::csi
