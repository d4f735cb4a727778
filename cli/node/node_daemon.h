// The daemons that `join` sets up. A node's only record of them is their own configuration files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/host_port.h"

namespace millrace::cli {

inline constexpr std::string_view kNodeConfigDirectory = "/etc/millrace";
inline constexpr std::string_view kNodeClusterFile = "/etc/millrace/cluster.toml";

// The directory that stands for the node's "/".
class NodeRoot {
 public:
  explicit NodeRoot(std::filesystem::path path = "/") : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  bool is_this_machine() const { return path_ == "/"; }

  // Where a path of the node lies here.
  std::filesystem::path operator/(const std::filesystem::path& inside) const {
    return path_ / inside.relative_path();
  }

 private:
  std::filesystem::path path_;
};

struct NodeDaemon {
  bool is_metad() const { return !number; }
  std::string role() const { return is_metad() ? "metad" : "stored"; }
  std::string Name() const;  // "metad" or "stored-0".
  std::string Unit() const;  // "millrace-stored@0.service".
  std::filesystem::path ConfigPath() const;

  std::optional<uint32_t> number;  // A target's, on this node.
  std::filesystem::path dir;
  HostPort listen;
  uint32_t seat = 0;  // A metad's place in the cluster's list. It is saved, but not loaded.
};

// metad first, and then the targets in order.
absl::StatusOr<std::vector<NodeDaemon>> LoadNodeDaemons(const NodeRoot& root);

// Makes its configuration file. Of one that exists, only the address changes.
absl::Status SaveNodeDaemon(const NodeRoot& root, const NodeDaemon& daemon);

// These make what is missing above, and give exact modes whatever the umask is.
absl::Status MakeNodeDirectory(const std::filesystem::path& path);
absl::Status WriteNodeFile(const std::filesystem::path& path, std::string_view text,
                           mode_t mode = 0644);

}  // namespace millrace::cli
