// The node's Millrace mounts, as the kernel has them. They are the only state of the driver there.
#pragma once

#include <sys/statvfs.h>

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"

namespace millrace::csi {

// The source of each, by its mountpoint. It calls into none of them.
absl::StatusOr<std::map<std::string, std::string>> ListMounts();

// The name that the list would have for `path`. It does not touch `path` itself.
absl::StatusOr<std::string> MountpointFor(const std::string& path);

// Asks mounts how they are, without getting stuck in one. Thread-safe.
class MountChecks {
 public:
  // ENOTCONN if its process has died, and ETIMEDOUT if that does not answer, as while metad is
  // away.
  absl::StatusOr<struct statvfs> Check(const std::string& mountpoint);

  // For a mount that has gone, whose last check may never end.
  void Forget(const std::string& mountpoint);

 private:
  using Pending = std::shared_future<absl::StatusOr<struct statvfs>>;

  Pending Start(const std::string& mountpoint);

  std::mutex mutex_;
  std::map<std::string, Pending> latest_;  // Guarded by mutex_. So a mount ties up one thread.
};

}  // namespace millrace::csi
