// How a mount tells local processes what it shows, so that a path under it needs no configuration.
//
// Every directory of a mount has two extended attributes that are not listed. Since each directory
// answers for itself, this also works through a bind mount, as in a container.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"

namespace millrace::client {

// The text of a client configuration file, with a token for the user who reads it.
inline constexpr std::string_view kClusterXattr = "system.millrace.cluster";
// The directory's path in the cluster.
inline constexpr std::string_view kPathXattr = "system.millrace.path";

struct MountOrigin {
  // For ClientOptions::configuration. It names the cache in a remark, which CacheNamedIn finds.
  std::string Configuration() const;

  ClusterConfig config;
  std::string path;        // In the cluster.
  bool read_only = false;  // Whoever goes around the mount must not get around this.
  std::string cache = {};  // If the mount has one, the mount's top directory on this machine.
};

// `local_path` need not exist, as long as what exists of it is under a mount.
absl::StatusOr<MountOrigin> FindMountOrigin(std::string_view local_path);

// MountOrigin::cache, or nothing.
std::string CacheNamedIn(std::string_view configuration);

}  // namespace millrace::client
