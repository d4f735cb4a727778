// The user `millrace`, whom a node's daemons run as.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "cli/node/node_daemon.h"

namespace millrace::cli {

struct ServiceUser {
  static std::optional<ServiceUser> Find(const NodeRoot& root);
  static absl::StatusOr<ServiceUser> FindOrAdd(const NodeRoot& root);

  // Whether that user of this machine, who need not exist yet, can run or enter `path`. Only root
  // can ask.
  static bool CanReach(const std::filesystem::path& path);

  // Makes it this user's, with all that lies under it.
  absl::Status Take(const std::filesystem::path& path) const;

  uid_t uid;
  gid_t gid;
};

}  // namespace millrace::cli
