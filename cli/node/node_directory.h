// The directories that `join` gives to daemons. Paths are the node's own, and not under its root.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "cli/node/node_daemon.h"

namespace millrace::cli {

// Absolute and, on this machine, free of links, since systemd finds a drive's mount by its name.
absl::StatusOr<std::filesystem::path> NodePathOf(const NodeRoot& root, const std::string& typed);

// Where it lies here, for telling whether two names mean the same.
std::filesystem::path RealPathOf(const NodeRoot& root, const std::filesystem::path& dir);

bool LiesWithin(const std::filesystem::path& inner, const std::filesystem::path& outer);

// False if that cannot be known from here.
bool ShareFileSystem(const NodeRoot& root, const std::filesystem::path& one,
                     const std::filesystem::path& other);

// True if the daemon's directory is missing or empty, and false if it holds what such a daemon of
// this cluster left there. Anything else is refused.
absl::StatusOr<bool> InspectNewDirectory(const NodeRoot& root, const NodeDaemon& daemon,
                                         const std::string& cluster_id);

// Refuses the directory of a daemon that was set up earlier, if its drive is not there.
absl::Status CheckStillHoldsData(const NodeRoot& root, const NodeDaemon& daemon);

}  // namespace millrace::cli
