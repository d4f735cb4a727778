// The part of the driver that the kubelet calls, on each node.
//
// Each pod gets a mount of its own, and no bind of a shared one. So a read-only pod's SDK is handed
// read-only tokens, and a new pod never inherits a dead mount. The mounter serves them, and each
// one's source says which volume it shows and how. This part keeps nothing, and can be killed at
// any time.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"

namespace millrace::csi {

struct NodeOptions {
  std::string name;
  std::filesystem::path key_file;  // Read at each use, since Kubernetes updates a Secret in place.
  std::filesystem::path mounter;   // Its socket.
};

// Returns on a stop signal.
absl::Status ServeNode(const std::filesystem::path& socket, const NodeOptions& options);

}  // namespace millrace::csi
