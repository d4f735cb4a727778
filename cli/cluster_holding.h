#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/mount_origin.h"
#include "client/path_walk.h"
#include "common/cluster_config.h"
#include "common/error.h"

namespace millrace::cli {

// The cluster that a PATH lies in. For one under a mount, it is as the mount lets this user see it.
inline absl::StatusOr<ClusterConfig> ClusterHolding(const std::string& path,
                                                    const std::string& cluster) {
  if (path.starts_with(client::kScheme)) return ClusterConfig::Load(cluster);
  ASSIGN_OR_RETURN(const client::MountOrigin origin, client::FindMountOrigin(path));
  return origin.config;
}

}  // namespace millrace::cli
