// The part of the driver that is the parent of a node's mounts.
//
// A mount dies with its process, and a process with its container. So these live in a pod of their
// own, which does so little that it seldom needs an upgrade, and which nothing restarts unasked.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace millrace::csi {

// Gives `flags` to each `millrace mount`. Returns on a stop signal, and the mounts are then dead.
absl::Status ServeMounter(const std::filesystem::path& socket, std::vector<std::string> flags);

}  // namespace millrace::csi
