// Serves a cluster to the kernel, through libfuse's low-level API.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/monitoring/endpoint.h"
#include "millrace/client.h"

namespace millrace::fuse {

struct MountOptions {
  std::string mountpoint;
  std::string subdir = "/";
  bool read_only = false;
  bool never_unmount = false;        // Once it has served, its end leaves a dead mount.
  std::vector<std::string> options;  // The words of -o: see settings.h.
  std::string cache_directory;       // If empty, it keeps no cache.
  uint64_t cache_bytes = 0;
  monitoring::Address metrics = monitoring::kDefaultAddress;
  ClientOptions client;
};

// Mounts, calls `ready` once the mount serves, and returns when it has been unmounted, or on
// SIGTERM or SIGINT, which InitDaemon must have held back. A wrong word in `options` gives EINVAL.
absl::Status ServeMount(const MountOptions& options, const std::function<void()>& ready);

// Says why this user cannot mount here, if so.
absl::Status CheckCanMount();

}  // namespace millrace::fuse
